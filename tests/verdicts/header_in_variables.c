// A lost block has a mapping to itself, and a variable at a lower address looks like the header of such a block.
// record: --leak-check --sample 1g
// lost: 1048576 1114112
#include <stdlib.h>

static void *volatile sink;
static volatile size_t table[1 << 15] __attribute__((aligned(1 << 16)));

int main(void) {
    table[1] = 0x10002;
    sink = malloc(1 << 20);
    sink = NULL;
}
