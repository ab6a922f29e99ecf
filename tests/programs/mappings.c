// Maps, moves, replaces and partly unmaps memory, and uses a pool whose objects are packed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "memrec.h"

#define SITE __attribute__((noipa)) static
enum { K = 4096, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
static char *volatile sink;

SITE void holed(void) { sink = mmap(NULL, 10 * K, PROT_READ, ANONYMOUS, -1, 0); }
SITE void replaced(void) { sink = mmap(NULL, 10 * K, PROT_NONE, ANONYMOUS, -1, 0); }
SITE void replacing(void) { sink = mmap(sink + K, 3 * K, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0); }
SITE void before_move(void) { sink = mmap(NULL, 2 * K, PROT_READ, ANONYMOUS, -1, 0); }
SITE void after_move(void) { sink = mremap(sink, 2 * K, 500 * K, MREMAP_MAYMOVE); }
SITE void of_file(const char *path) { sink = mmap(NULL, 1000, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0); }
SITE void large_malloc(void) { sink = malloc(8 << 20); }

SITE void packed(void) {
    static char pool[300];
    for (int i = 0; i < 100; i++)
        memrec_alloc(pool + 3 * i, 3, i % 2 ? "Odd" : NULL);
    for (int i = 0; i < 30; i++)
        memrec_free(pool + 3 * i);
}

int main(int argc, char **argv) {
    holed();
    munmap(sink + 2 * K, K);
    munmap(sink + 8 * K, 2 * K - 100);
    munmap(sink + 1, K);
    replaced();
    replacing();
    before_move();
    after_move();
    sink = mremap(sink, 500 * K, 1ul << 60, MREMAP_MAYMOVE);
    of_file(argv[0]);
    large_malloc();
    packed();
    return 0;
}
