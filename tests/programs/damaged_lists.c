// Damages a thread's cache, whose lists then lead out of the heap (stray) or in a circle (circle).
#include <stdlib.h>
#include <string.h>

static long *volatile first, *volatile second;

int main(int argc, char **argv) {
    first = malloc(40), second = malloc(40);
    free(first);
    if (!strcmp(argv[argc - 1], "stray")) {
        free(second);
        second[0] = 0x4141414140;
    } else {
        first[1] = 0; // By this word malloc would notice the second free.
        free(first);
    }
}
