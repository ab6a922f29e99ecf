// Nothing leaks: the one pointer to a block is where a hasty scan does not look.
// record: --leak-check
// record: --leak-check --sample 1g
// each: packed tagged brk dropped_shared_page beside_stack protected
// lost: 0 0
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct __attribute__((packed)) { char tag; void *pointer; } record;
uint64_t queue_head;

__attribute__((noipa)) static void keep_at(void *place, uint64_t tag) {
    uint64_t word = (uintptr_t)malloc(1234) | tag;
    memcpy(place, &word, sizeof word);
}

static char *map(size_t bytes, int flags) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static void *nap(void *unused) {
    pause();
    return unused;
}

__attribute__((noipa)) static void scrub_stack(void) {
    volatile char pad[32768];
    for (size_t i = 0; i < sizeof pad; i++)
        pad[i] = 0;
}

int main(int argc, char **argv) {
    const char *place = argv[argc - 1];
    void *volatile first = malloc(1);
    free(first);
    if (!strcmp(place, "packed")) {
        keep_at((char *)&record + 1, 0);
    } else if (!strcmp(place, "tagged")) {
        keep_at(&queue_head, 0x2aull << 48);
    } else if (!strcmp(place, "brk")) {
        char *end = sbrk(0);
        if (brk(end + 4096))
            return 1;
        keep_at(end, 0);
    } else if (!strcmp(place, "dropped_shared_page")) {
        char *page = map(4096, MAP_SHARED);
        keep_at(page, 0);
        madvise(page, 4096, MADV_DONTNEED); // A shared page keeps its contents.
    } else if (!strcmp(place, "beside_stack")) {
        char *region = map(1 << 20, MAP_PRIVATE); // guard page | data | a thread's stack
        pthread_t thread;
        pthread_attr_t attributes;
        mprotect(region, 4096, PROT_NONE);
        keep_at(region + 4096, 0);
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, region + (1 << 19), 1 << 19);
        pthread_create(&thread, &attributes, nap, NULL);
        usleep(50000);
    } else {
        char *region = map(512 << 20, MAP_PRIVATE);
        keep_at(region, 0);
        mprotect(region, 512 << 20, PROT_NONE);
    }
    scrub_stack();
}
