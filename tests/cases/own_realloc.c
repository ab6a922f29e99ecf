// Has an allocator of its own but no reallocarray, so glibc's must reach its realloc.
// flags: -fno-builtin
// exit: 0
#include <stdlib.h>
#include <string.h>

static _Alignas(16) char arena[1 << 20];
static size_t used = 16;

void *malloc(size_t size) { return arena + (used += (size + 15) & ~15ul) - ((size + 15) & ~15ul); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *block) {}

int main(void) {
    char *block = reallocarray(malloc(16), 4, 16);
    return block < arena || block >= arena + sizeof arena;
}
