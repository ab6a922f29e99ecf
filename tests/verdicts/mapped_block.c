// A lost block has a mapping to itself. It ends where another mapping begins, to which the loader points.
// record: --leak-check
// record: --leak-check --sample 1g
// lost: 1048576 1114112
#include <stdlib.h>

static void *volatile sink;

int main(void) {
    sink = malloc(1 << 20);
    sink = NULL;
}
