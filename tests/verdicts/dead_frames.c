// Eight threads each lose a block whose address lingers below the stack pointer. Four end, and four wait.
// Since glibc 2.42 no inaccessible mapping separates their stacks.
// record: --leak-check
// lost: 12000 12000
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_barrier_t all_lost;

__attribute__((noipa)) static void lose(size_t size) {
    void *volatile deep[512];
    deep[0] = malloc(size);
    (void)deep;
}

static void *run(void *waits) {
    lose(waits ? 2000 : 1000);
    pthread_barrier_wait(&all_lost);
    if (waits)
        pause();
    return NULL;
}

int main(void) {
    pthread_t threads[8];
    pthread_barrier_init(&all_lost, NULL, 9);
    for (long i = 0; i < 8; i++)
        pthread_create(&threads[i], NULL, run, (void *)(i / 4));
    pthread_barrier_wait(&all_lost);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    usleep(50000);
}
