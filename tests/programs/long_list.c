// Builds one list of so many nodes, and holds it, or with a second argument loses it.
#include <stdlib.h>

static void *volatile head;

int main(int argc, char **argv) {
    for (long left = atol(argv[1]); left > 0; left--) {
        void **node = malloc(24);
        *node = head;
        head = node;
    }
    if (argc > 2)
        head = NULL;
}
