// A service in miniature: it warms up, then one cache turns over while a log grows, and it has one brief
// spike. With -DLATER it is a later version of itself, whose lines have moved and whose log is longer.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) static
#ifdef LATER
#line 100
#define ENTRIES 40
#else
#define ENTRIES 30
#endif

static void *volatile cache[10], *volatile entries[ENTRIES], *volatile jobs[7], *volatile passing;

SITE void *checked(size_t size) {
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

SITE void fill_cache(void) {
    for (int slot = 0; slot < 10; slot++) {
        free(cache[slot]);
        cache[slot] = malloc(2000);
    }
}

SITE void append_entry(int index) { entries[index] = checked(index % 2 ? 4000 : 2000); }

SITE void spike(void) {
    passing = malloc(4 << 20);
    free(passing);
}

SITE void descend(int levels) {
    if (levels == 0)
        spike();
    else
        descend(levels - 1);
    passing = NULL;
}

SITE void *work(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (int job = 0; job < 7; job++)
        jobs[job] = malloc(512);
    return unused;
}

SITE void serve(void) {
    for (int index = 0; index < ENTRIES; index++) {
        append_entry(index);
        if (index % 10 == 0)
            fill_cache();
        if (index == 15)
            descend(3);
        usleep(1000);
    }
}

int main(void) {
    int (*mark)(const char *) = dlsym(RTLD_DEFAULT, "memrec_mark");
    pthread_t worker;
    pthread_create(&worker, NULL, work, NULL);
    pthread_join(worker, NULL);
    fill_cache();
    if (!mark || mark("warm"))
        return 1;
    serve();
    return mark("done");
}
