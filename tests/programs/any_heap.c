// Builds a heap at random from a seed, under whichever allocator is preloaded, and loses a known part of it.
//
// usage: any_heap SEED [plain|explicit|busy|forked]
//
// explicit   also uses jemalloc's explicit arenas and caches, or mimalloc's heaps
// busy       loses nothing, and its threads go on replacing blocks that hold others
// forked     the heap is built in a child, whose parent had threads with full caches
//
// It writes to the file `truth`: the blocks that it keeps, those that it has lost, their usable bytes, the bytes
// in use by jemalloc's own statistics, and its pid. Then it echoes its input.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, EACH = 1500, LOST = 200 };

static void *kept[THREADS][EACH];
static pthread_barrier_t step, built;
static unsigned seed;
static int is_explicit, is_busy;
static size_t lost_bytes;

static int (*mallctl)(const char *, void *, size_t *, void *, size_t);
static void *(*mallocx)(size_t, int);
static void (*dallocx)(void *, int);
static void *(*mi_heap_new)(void);
static void *(*mi_heap_malloc)(void *, size_t);

static __thread int flags;
static __thread void *heap;

static unsigned create(const char *name) {
    unsigned index;
    size_t size = sizeof index;
    if (mallctl(name, &index, &size, NULL, 0))
        abort();
    return index;
}

static void *allocate(unsigned *state) {
    int kind = rand_r(state) % 1000;
    size_t size = 8 + rand_r(state) % (kind < 2 ? 3000000 : kind < 10 ? 200000 : kind < 60 ? 20000 : 500);
    void *block = NULL;
    if (kind % 50 == 49 && posix_memalign(&block, 64 << rand_r(state) % 7, size))
        abort();
    if (!block && kind % 2 && flags)
        block = mallocx(size, flags);
    if (!block && kind % 2 && heap)
        block = mi_heap_malloc(heap, size);
    if (!block)
        block = malloc(size);
    // What an earlier block has left here would hold others.
    return memset(block, 0, malloc_usable_size(block));
}

static void release(void *block, unsigned *state) {
    if (block && flags && rand_r(state) % 2)
        dallocx(block, flags & 0xfff00);
    else
        free(block);
}

// Each block holds another, so that one which is wrongly taken for free makes a leak.
static void churn(long me, unsigned *state) {
    for (;;) {
        void **outer = allocate(state);
        *outer = allocate(state);
        void **slot = &kept[rand_r(state) % 3 ? me : rand_r(state) % THREADS][rand_r(state) % EACH];
        void **old = __atomic_exchange_n(slot, outer, __ATOMIC_ACQ_REL);
        if (old)
            free(*old), free(old);
    }
}

static void *work(void *number) {
    long me = (long)number;
    unsigned state = seed * THREADS + me;
    if (is_explicit && mallctl)
        flags = (create("arenas.create") + 1) << 20 | (create("tcache.create") + 2) << 8;
    if (is_explicit && mi_heap_new)
        heap = mi_heap_new();
    for (int i = 0; i < EACH; i++)
        kept[me][i] = allocate(&state);
    for (int i = 0; i < EACH; i++)
        if (rand_r(&state) % 3 == 0)
            release(kept[me][i], &state), kept[me][i] = NULL;
    pthread_barrier_wait(&step);
    for (int i = 0; i < EACH; i++)
        if (rand_r(&state) % 5 == 0)
            release(kept[(me + 1) % THREADS][i], &state), kept[(me + 1) % THREADS][i] = NULL;
    pthread_barrier_wait(&step);
    if (me == 0)
        return NULL;
    pthread_barrier_wait(&built);
    pthread_barrier_wait(&built);
    if (is_busy)
        churn(me, &state);
    return pause(), NULL;
}

static void *lose(void *unused) {
    unsigned state = seed;
    for (int i = 0; i < LOST / 2; i++) {
        void **first = calloc(1, 16 + rand_r(&state) % 2000), **second = calloc(1, i % 20 ? 48 : 100000);
        *(void *volatile *)first = second;
        *(void *volatile *)second = i % 2 ? first : NULL;
        lost_bytes += malloc_usable_size(first) + malloc_usable_size(second);
    }
    return unused;
}

static void *fill_cache(void *unused) {
    for (int i = 0; i < 3000; i++) {
        void *volatile block = calloc(1, 8 + i);
        free(block);
    }
    pthread_barrier_wait(&step);
    return pause(), unused;
}

// No thread with a stack of another size takes this one's over, so what is left on it stays dead.
static pthread_t start_with_stack(void *(*function)(void *), size_t bytes) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, bytes);
    pthread_create(&thread, &attributes, function, NULL);
    return thread;
}

static void go_on_in_child(void) {
    pthread_barrier_init(&step, NULL, 3);
    start_with_stack(fill_cache, 1 << 20), start_with_stack(fill_cache, 1 << 20);
    pthread_barrier_wait(&step);
    if (fork())
        wait(NULL), _exit(0);
}

static size_t allocated_by_statistics(void) {
    uint64_t epoch = 1;
    size_t bytes = 0, size = sizeof bytes;
    if (mallctl && !mallctl("epoch", NULL, NULL, &epoch, sizeof epoch))
        mallctl("stats.allocated", &bytes, &size, NULL, 0);
    return bytes;
}

int main(int argc, char **argv) {
    seed = atoi(argv[1]);
    const char *way = argc > 2 ? argv[2] : "plain";
    is_explicit = !strcmp(way, "explicit"), is_busy = !strcmp(way, "busy");
    mallctl = dlsym(RTLD_DEFAULT, "mallctl");
    mallocx = dlsym(RTLD_DEFAULT, "mallocx"), dallocx = dlsym(RTLD_DEFAULT, "dallocx");
    mi_heap_new = dlsym(RTLD_DEFAULT, "mi_heap_new"), mi_heap_malloc = dlsym(RTLD_DEFAULT, "mi_heap_malloc");
    if (!strcmp(way, "forked"))
        go_on_in_child();
    if (!is_busy)
        pthread_join(start_with_stack(lose, 192 << 10), NULL);

    pthread_t threads[THREADS];
    pthread_barrier_init(&step, NULL, THREADS), pthread_barrier_init(&built, NULL, THREADS);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    pthread_join(threads[0], NULL);
    pthread_barrier_wait(&built);
    size_t count = 0;
    for (int i = 0; i < THREADS * EACH; i++)
        count += kept[i / EACH][i % EACH] != NULL;
    // A FILE is a block with parts that are never written, where old pointers to lost blocks could remain.
    int truth = creat("truth", 0600);
    dprintf(truth, "%zu %d %zu %zu %d\n", count, is_busy ? 0 : LOST, lost_bytes, allocated_by_statistics(), getpid());
    pthread_barrier_wait(&built);
    for (char letter; read(0, &letter, 1) == 1 && write(1, &letter, 1) == 1;) {}
}
