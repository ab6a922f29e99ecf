// Mixes jemalloc's own entry points with malloc and free.
// needs: libjemalloc.so.2
// flags: -l:libjemalloc.so.2
// exit: 0
// expect: made allocs=4 bytes=400 live=100
// expect: moved allocs=2 bytes=50100 live=50000
// expect: in_place allocs=2 bytes=210 live=110
#include <stdio.h>
#include <stdlib.h>

void *mallocx(size_t, int), *rallocx(void *, size_t, int);
size_t xallocx(void *, size_t, size_t, int);
void dallocx(void *, int), sdallocx(void *, size_t, int);

#define NOINLINE __attribute__((noipa))
static void *volatile sink;

NOINLINE static void made(void) {
    dallocx(mallocx(100, 0), 0);
    sdallocx(sink = malloc(100), 100, 0);
    free(mallocx(100, 6));
    sink = mallocx(100, 0);
}

NOINLINE static void moved(void) { sink = rallocx(mallocx(100, 0), 50000, 0); }

NOINLINE static void in_place(void) {
    sink = mallocx(100, 0);
    printf("%zu\n", xallocx(sink, 110, 0, 0));
    printf("%zu\n", xallocx(sink, 5000, 0, 0));
}

int main(void) {
    puts("sizes in place:");
    made();
    moved();
    in_place();
}
