// Exits on a coroutine whose stack is a local, so that live frames lie below the stack pointer.
#include <stdlib.h>
#include <ucontext.h>

static ucontext_t scheduler, coroutine;

static void leave(void) { exit(0); }

__attribute__((noipa)) static void hold_below(void) {
    void *volatile block = malloc(1000);
    rand();
    swapcontext(&scheduler, &coroutine);
    free(block);
}

int main(void) {
    char stack[65536];
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&coroutine, leave, 0);
    hold_below();
}
