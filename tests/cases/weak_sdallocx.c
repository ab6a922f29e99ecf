// Uses jemalloc's sized free if it seems to be there, as some TLS libraries do. It is not.
// exit: 0
// expect: work allocs=100 bytes=6400 live=0
#include <stdio.h>
#include <stdlib.h>

__attribute__((weak)) void sdallocx(void *, size_t, int);

__attribute__((noipa)) static void work(void) {
    for (int i = 0; i < 100; i++) {
        void *volatile block = malloc(64);
        sdallocx ? sdallocx(block, 64, 0) : free(block);
    }
}

int main(void) {
    work();
    puts("done");
}
