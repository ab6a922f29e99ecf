// Allocations of known volume in the shapes that an estimator can get wrong; the argument picks one.
// With a second, that many children run it, one after the other.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) static
static _Thread_local void *volatile sink;
static void *volatile held[20000];

SITE void *steady(void *count) {
    for (long i = 0; i < (long)count; i++)
        free(sink = malloc(100));
    return NULL;
}

SITE void empty(void) {
    for (int i = 0; i < 400000; i++)
        free(sink = malloc(0));
}

SITE void growing(void) {
    for (int i = 0; i < 20000; i++)
        sink = realloc(i % 100 ? sink : (free(sink), NULL), 10 * (i % 100 + 1));
}

SITE void replace(int from, int to, size_t size) {
    for (int i = from; i < to; i++) {
        free(held[i % 20000]);
        held[i % 20000] = size ? malloc(size) : NULL;
    }
}

int main(int argc, char **argv) {
    for (int copies = argc > 2 ? atoi(argv[2]) : 0; copies > 0 && fork() != 0;) {
        wait(NULL);
        if (--copies == 0)
            return 0;
    }
    pthread_t threads[4];
    for (int i = 0; !strcmp(argv[1], "threads") && i < 8; i++)
        i < 4 ? pthread_create(&threads[i], NULL, steady, (void *)25000) : pthread_join(threads[i - 4], NULL);
    for (int i = 0; !strcmp(argv[1], "siblings") && i < 4; i++) {
        free(sink = malloc(1));
        if (fork() == 0)
            _exit(steady((void *)25000) != NULL);
        wait(NULL);
    }
    if (!strcmp(argv[1], "long"))
        steady((void *)3000000);
    if (!strcmp(argv[1], "empty"))
        empty();
    if (!strcmp(argv[1], "growing"))
        sink = NULL, growing();
    // Both peak at 20,000 blocks of 100 bytes.
    if (!strcmp(argv[1], "flat"))
        replace(0, 200000, 100);
    if (!strcmp(argv[1], "spike")) {
        steady((void *)50000);
        replace(0, 20000, 100);
        replace(0, 20000, 0);
        steady((void *)50000);
    }
    return 0;
}
