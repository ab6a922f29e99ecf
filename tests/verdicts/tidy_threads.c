// Nothing leaks, but freed blocks lie in every list that glibc has, in several arenas and in the caches
// of threads that still run. A chunk that merely looks in use is no leak.
// record: --leak-check --sample 512k
// lost: 0 0
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 6, SLOTS = 4096 };
static void *slots[SLOTS];
static pthread_barrier_t done;

static void *work(void *number) {
    unsigned random = (unsigned long)number * 2654435761u + 1;
    for (int i = 0; i < 100000; i++) {
        random = random * 1664525 + 1013904223;
        size_t size = i % 5000 == 0 ? 300000 : i % 7 == 0 ? random >> 8 & 8191 : random >> 8 & 127;
        void *block = i % 101 ? malloc(size) : aligned_alloc(256, 512);
        free(__atomic_exchange_n(&slots[random >> 20], i % 3 ? block : realloc(block, size + 40), __ATOMIC_ACQ_REL));
    }
    pthread_barrier_wait(&done);
    if ((long)number % 2)
        pause();
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&done, NULL, THREADS + 1);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    pthread_barrier_wait(&done);
    for (int i = 0; i < THREADS; i += 2)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < SLOTS; i += 2)
        free(slots[i]), slots[i] = NULL;
}
