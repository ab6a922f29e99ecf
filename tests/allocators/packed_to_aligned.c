// Nothing leaks. Each block is held by an unaligned pointer to its start, which is far into mimalloc's own block.
// needs: libmimalloc.so.2
// flags: -Wl,--no-as-needed -l:libmimalloc.so.2
// record: --leak-check
// record: --leak-check --sample 1g
// each: 128 1024 16384
// lost: 0 0
#include <stdlib.h>

// This clears the padding too, where a stale link would hold the next block.
void *mi_zalloc_aligned(size_t size, size_t alignment);

static volatile struct __attribute__((packed, aligned(8))) {
    char tag;
    void *block;
} kept[200];

int main(int argc, char **argv) {
    for (int turn = 0; turn < 200; turn++)
        kept[turn].block = mi_zalloc_aligned(70 + 8 * turn, atoi(argv[1]));
}
