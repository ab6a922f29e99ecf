// Nothing leaks, but a mapping of the program's own has two words that look like the header of a mapped chunk.
#include <stdlib.h>
#include <sys/mman.h>

static void *volatile kept;

int main(void) {
    kept = malloc(1 << 20);
    // The address is below malloc's mappings, so a census comes to it first.
    volatile size_t *table = mmap((void *)(1ul << 33), 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    table[1] = 0x10002;
}
