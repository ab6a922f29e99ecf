// Calls a shared mimalloc by its own names, and mixes them with the standard ones.
// needs: libmimalloc.so.2
// flags: -l:libmimalloc.so.2 -fno-builtin
// exit: 0
// expect: plain allocs=3000 bytes=144000 live=0
// expect: resized allocs=4 bytes=1500 live=800
// expect: in_heap allocs=101 bytes=3206 live=0
#include <stdlib.h>

void *mi_malloc(size_t), *mi_calloc(size_t, size_t), *mi_new(size_t), *mi_realloc(void *, size_t);
void *mi_heap_new(void), *mi_heap_malloc(void *, size_t), *mi_heap_strdup(void *, const char *);
int mi_posix_memalign(void **, size_t, size_t), mi_reallocarr(void *, size_t, size_t);
void mi_free(void *), mi_heap_destroy(void *);

__attribute__((noipa)) static void plain(void) {
    for (int i = 0; i < 1000; i++) {
        free(mi_malloc(16));
        mi_free(mi_calloc(4, 16));
        mi_free(mi_new(64));
    }
}

__attribute__((noipa)) static int resized(void) {
    void *block;
    int failed = mi_posix_memalign(&block, 64, 100);
    block = realloc(mi_realloc(block, 200), 400);
    return failed + mi_reallocarr(&block, 8, 100);
}

__attribute__((noipa)) static int in_heap(void *heap) {
    for (int i = 0; i < 100; i++)
        mi_heap_malloc(heap, 32);
    return !mi_heap_strdup(heap, "hello");
}

int main(void) {
    void *heap = mi_heap_new();
    plain();
    int failed = resized() + in_heap(heap);
    mi_heap_destroy(heap);
    return failed;
}
