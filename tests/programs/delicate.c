// Two programs that are easily harmed by being entered; both say when they are ready, and fail if harmed.
// One waits for its input on a coroutine's 2 KiB stack. With -DOWN_MALLOC, the other is mostly in its own malloc.
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

static _Alignas(16) char memory[1 << 24];
static char letter;

#ifdef OWN_MALLOC
static size_t used;
static volatile int inside;

void *malloc(size_t size) {
    if (inside++)
        _exit(1);
    for (volatile int i = 0; i < 300000; i++)
        ;
    used += (size + 15) & ~15ul;
    return inside--, memory + used - ((size + 15) & ~15ul);
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *block) {}

int main(void) {
    while (poll(&(struct pollfd){0, POLLIN}, 1, 1) == 0 || (read(0, &letter, 1) == 1 && write(1, &letter, 1) == 1))
        for (int i = 0; i < 10; i++)
            malloc(0);
}
#else
static void echo(void) {
    while (read(0, &letter, 1) == 1 && write(1, &letter, 1) == 1)
        ;
}

int main(void) {
    static ucontext_t scheduler, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = memory + 65536, .ss_size = 2048};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, echo, 0);
    swapcontext(&scheduler, &coroutine);
    return memcmp(memory, memory + (1 << 20), 65536) != 0;
}
#endif
