// Has every kind of chunk, in two arenas. It prints a dot, and then touches nothing until its input ends.
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void **kept[2][40];

static void *build(void *place) {
    void ***blocks = place;
    for (int i = 0; i < 40; i++) {
        blocks[i] = i == 38 ? aligned_alloc(8192, 200000) : malloc(i < 24 ? 24 : i * i);
        *blocks[i] = i % 4 ? blocks[i - 1] : NULL;
    }
    // These fill a cache, and spill into a fast bin and the sorted bins.
    for (int i = 1; i < 40; i += 2) {
        free(blocks[i]);
        blocks[i] = NULL;
    }
    blocks[10] = blocks[12] = NULL;
    return NULL;
}

int main(void) {
    pthread_attr_t small;
    pthread_t thread;
    char letter;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_create(&thread, &small, build, kept[0]);
    pthread_join(thread, NULL);
    build(kept[1]);
    syscall(SYS_write, 1, ".", 1);
    syscall(SYS_read, 0, &letter, 1);
    syscall(SYS_exit_group, 0);
}
