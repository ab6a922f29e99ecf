// Of 2,000 aligned blocks of 70 bytes, every other one is lost. mimalloc cuts each out of a larger block, and leaves
// in the padding its link to the next. The first word of each kept block holds a plain one, which must stay reachable.
// needs: libmimalloc.so.2
// flags: -Wl,--no-as-needed -l:libmimalloc.so.2
// record: --leak-check
// each: 64 128 1024
// lost: 70000 70000
#include <malloc.h>
#include <stdlib.h>

static void *volatile *volatile kept[1000];

__attribute__((noipa)) static void keep_one_and_lose_one(int turn, size_t alignment) {
    kept[turn] = memalign(alignment, 70);
    *kept[turn] = calloc(1, 20);
    void *volatile lost = memalign(alignment, 70);
    lost = NULL;
}

int main(int argc, char **argv) {
    for (int turn = 0; turn < 1000; turn++)
        keep_one_and_lose_one(turn, atoi(argv[1]));
}
