// Uses an allocator that is linked into it. It echoes each letter of its input once it has acted on it:
// 'w' works, 'p' has libplugin.so work, 'd' does so with RTLD_DEEPBIND, 'c' closes that again, 'f' works in a
// forked child, 'b' starts threads that allocate until the end, and 's' allocates and never waits again.
// With -DLIBRARY it is that plugin.
//
// One round of work allocates 40 blocks of 12,480 bytes in all under `work`, and loses ten of 1,024.
// -DJEMALLOC checks that against jemalloc's own count. -DOWN brings a malloc whose callers know which
// registers it leaves alone, and -DINLINED lets the compiler inline that.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE __attribute__((noipa))
static void *volatile passing;
static volatile long one = 1;

#ifdef OWN
#ifdef INLINED
#define ENTRY __attribute__((always_inline)) extern inline
#else
#define ENTRY __attribute__((noinline, noclone))
#endif
static _Alignas(64) char arena[1 << 24];
static size_t used;
static void *volatile last_freed;

ENTRY void *malloc(size_t size) { return arena + (used += (size + 64) & ~63ul) - ((size + 64) & ~63ul); }
ENTRY void free(void *block) { last_freed = (void *)~(uintptr_t)block; }
ENTRY void *calloc(size_t count, size_t size) { return malloc(count * size); }
ENTRY void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
ENTRY int posix_memalign(void **block, size_t alignment, size_t size) { return *block = malloc(size), 0; }
#endif

#ifdef JEMALLOC
int mallctl(const char *name, void *value, size_t *length, void *new_value, size_t new_length);

static uint64_t allocated(void) {
    uint64_t bytes;
    return mallctl("thread.allocated", &bytes, &(size_t){sizeof bytes}, NULL, 0), bytes;
}
#else
static uint64_t allocated(void) {
    static uint64_t bytes;
    return bytes += 12480;
}
#endif

SITE static void lose(void) { passing = calloc(4, 256), passing = NULL; }

SITE void work(void) {
    uint64_t before = allocated();
    for (int i = 0; i < 10; i++) {
        // These stay in registers across the calls, if the compiler can tell that they may.
        long a = one, b = 2 * one, c = 3 * one, d = 4 * one, e = 5 * one, f = 6 * one, g = 7 * one, h = 8 * one;
        double x = one, y = 0.5 * one;
        free(passing = malloc(32));
        if (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h != 204 * one || x + y != 1.5 * one)
            _exit(3);
        void *aligned;
        if (posix_memalign(&aligned, 64, 64))
            _exit(4);
        free(passing = realloc(passing = aligned, 128));
        lose();
    }
    if (allocated() - before != 12480)
        _exit(5);
}

#ifndef LIBRARY
static void *churn(void *unused) {
    for (;;) {
        void *volatile block = malloc(100);
        free(realloc(block, 200));
    }
}

SITE static void wipe_stack(void) { explicit_bzero(__builtin_alloca(16384), 16384); }

int main(void) {
    void *plugin = NULL;
    pthread_t thread;
    for (char letter; read(0, &letter, 1) == 1;) {
        if (letter == 'w')
            work();
        if (letter == 'p' || letter == 'd') {
            plugin = dlopen("./libplugin.so", RTLD_NOW | (letter == 'd' ? RTLD_DEEPBIND : 0));
            ((void (*)(void))dlsym(plugin, "work"))();
        }
        if (letter == 'c')
            dlclose(plugin);
        if (letter == 'f' && fork() == 0)
            work(), _exit(0);
        for (int i = 0; letter == 'b' && i < 2; i++)
            pthread_create(&thread, NULL, churn, NULL);
        wait(NULL);
        wipe_stack();
        if (write(1, &letter, 1) != 1)
            return 2;
        while (letter == 's')
            for (volatile int i = (free(passing = malloc(1)), 0); i < 1000; i++)
                ;
    }
}
#endif
