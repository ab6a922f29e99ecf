// glibc's debugging allocator, which has no default versions of its symbols, still gets the calls.
// needs: libc_malloc_debug.so.0
// flags: -Wl,--no-as-needed -l:libc_malloc_debug.so.0
// exit: 0
// expect: work allocs=1 bytes=13 live=13
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile block;

__attribute__((noipa)) static void work(void) { block = malloc(13); }

int main(int argc, char **argv) {
    if (argc == 1 && !setenv("MALLOC_CHECK_", "3", 1))
        execl(argv[0], argv[0], "checked", NULL);
    work();
    // The checking allocator keeps the exact size.
    printf("%zu\n", malloc_usable_size(block));
    return malloc_usable_size(block) != 13;
}
