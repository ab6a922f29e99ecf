// Two coroutines' stacks border on a thread's, and the upper is unmapped once it has been allocated on.
// exit: 0
// expect: work allocs=3 bytes=192 live=0
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK = 256 << 10 };
static void *volatile sink;

__attribute__((noipa)) static void work(void) {
    free(sink = malloc(64));
    sink = NULL;
}

static void run_on(char *stack) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
    there.uc_link = &here;
    makecontext(&there, work, 0);
    swapcontext(&here, &there);
}

static void *run(void *stacks) {
    run_on(stacks);
    run_on((char *)stacks + STACK);
    munmap((char *)stacks + STACK, STACK);
    run_on(stacks);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    char *stacks = mmap(NULL, 3 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + 2 * STACK, STACK);
    return pthread_create(&thread, &attributes, run, stacks) || pthread_join(thread, NULL);
}
