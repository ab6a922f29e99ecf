// Has a malloc of its own, and a library that frees its blocks with sdallocx if that seems to be there.
// lib: libguest.so -DLIBRARY
// flags: -fno-builtin -L. -lguest -Wl,-rpath,$ORIGIN
// exit: 0
#include <stdlib.h>
#include <string.h>

#ifdef LIBRARY
__attribute__((weak)) void sdallocx(void *, size_t, int);

void release(void *block) { sdallocx ? sdallocx(block, 64, 0) : free(block); }
#else
void release(void *);
static _Alignas(16) char arena[1 << 20];
static size_t used = 16, frees;

void *malloc(size_t size) { return arena + (used += (size + 15) & ~15ul) - ((size + 15) & ~15ul); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *block) { frees++; }

int main(void) {
    release(malloc(64));
    return frees == 0;
}
#endif
