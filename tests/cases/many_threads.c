// Keeps 500 threads alive at once, all allocating.
// exit: 0
// expect: work allocs=50000 bytes=2000000 live=20000
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 500 };
static pthread_barrier_t all_here;

__attribute__((noipa)) static void *work(void *unused) {
    void *volatile block = NULL;
    pthread_barrier_wait(&all_here);
    for (int i = 0; i < 100; i++) {
        free(block);
        block = malloc(40);
    }
    pthread_barrier_wait(&all_here);
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&all_here, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    puts("done");
}
