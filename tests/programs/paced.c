// Changes of pace for the default sampling; the argument picks one. Each leaves 30,000,000 bytes.
//
// burst  400,000 large blocks come and go at once, and then `kept` runs at leisure
// churn  `kept` runs between rounds of `passing`, whose blocks of random sizes die at once. It prints how
//        many bytes those were
// turncoat  one call frees its blocks at once for a long time, and then keeps every tenth
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) static
static void *volatile sink, **volatile list;

SITE void kept(int count) {
    for (void **block; count--; list = block)
        *(block = malloc(1000)) = list;
}

SITE size_t passing(size_t size) {
    free(sink = malloc(size));
    return size;
}

SITE void turncoat(int keeps) {
    void **block = sink = malloc(1000);
    if (keeps) {
        *block = list;
        list = block;
    } else {
        free(block);
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "burst")) {
        for (int i = 0; i < 400000; i++)
            passing(60000);
        for (int i = 0; i < 100; i++, usleep(10000))
            kept(300);
        return 0;
    }
    if (argc > 1 && !strcmp(argv[1], "turncoat")) {
        for (int round = 0; round < 200; round++, usleep(3000))
            for (int i = 0; i < 6000; i++)
                turncoat(round >= 150 && i % 10 == 0);
        return 0;
    }
    size_t bytes = 0;
    for (int round = 0; round < 300; round++, usleep(3000)) {
        for (int i = 0; i < 20000; i++)
            bytes += passing(random() % 80000);
        kept(100);
    }
    printf("%zu\n", bytes);
}
