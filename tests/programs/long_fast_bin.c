// Holds a list of so many nodes, and leaves as many freed blocks between them on one of malloc's fast bins.
#include <stdlib.h>

static void *volatile kept;

int main(int argc, char **argv) {
    void **doomed = NULL;
    for (long left = atol(argv[argc - 1]); left > 0; left--) {
        void **node = malloc(24);
        *node = kept;
        kept = node;
        node = malloc(24);
        *node = doomed;
        doomed = node;
    }
    while (doomed) {
        void **next = *doomed;
        free(doomed);
        doomed = next;
    }
}
