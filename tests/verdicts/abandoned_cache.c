// Nothing leaks. A fork leaves a thread's cache behind, and the child reuses that thread's stack, which had
// the only pointer to it. The parent's copy of the cache has changed by the time that the child exits.
// record: --leak-check
// record: --leak-check --sample 1g
// lost: 0 0
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t filled, forked;
static void *volatile blocks[20];

static void *work(void *unused) {
    for (int i = 0; i < 20; i++)
        blocks[i] = malloc(100 + i % 4 * 50);
    for (int i = 0; i < 20; i++)
        free(blocks[i]), blocks[i] = NULL;
    sem_post(&filled);
    sem_wait(&forked);
    return unused;
}

static void *rest(void *unused) { return unused; }

int main(void) {
    pthread_t thread;
    int changed[2];
    char nothing;
    sem_init(&filled, 0, 0);
    sem_init(&forked, 0, 0);
    pthread_create(&thread, NULL, work, NULL);
    sem_wait(&filled);
    if (pipe(changed))
        return 1;
    if (fork() == 0) {
        close(changed[1]);
        pthread_create(&thread, NULL, rest, NULL);
        pthread_join(thread, NULL);
        return read(changed[0], &nothing, 1);
    }
    sem_post(&forked);
    pthread_join(thread, NULL);
    close(changed[1]);
    return wait(NULL) < 0;
}
