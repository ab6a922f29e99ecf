// Keeps as many blocks as argv[1] says, each from a stack of its own: the digits of its number in base 4
// choose the way down.
#include <stdlib.h>

static void *volatile sink;
static volatile int returned;

static void descend(long number, int levels);

#define BRANCH(name)                                                  \
    __attribute__((noipa)) static void name(long number, int levels) { \
        descend(number, levels);                                       \
        returned++;                                                    \
    }
BRANCH(north)
BRANCH(east)
BRANCH(south)
BRANCH(west)

__attribute__((noipa)) static void descend(long number, int levels) {
    static void (*const branches[])(long, int) = {north, east, south, west};
    if (levels == 0)
        sink = malloc(16 + rand() % 200);
    else
        branches[number % 4](number / 4, levels - 1);
    returned++;
}

int main(int argc, char **argv) {
    for (long number = 0; argc == 2 && number < atol(argv[1]); number++)
        descend(number, 10);
}
