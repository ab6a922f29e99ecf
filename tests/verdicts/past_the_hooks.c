// Nothing leaks, but glibc is called by its inner names, which no hook sees.
// record: --leak-check
// each: allocate free
// lost: 0 0
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t), __libc_free(void *);
static void *volatile *volatile table;

int main(int argc, char **argv) {
    int frees = !strcmp(argv[argc - 1], "free");
    table = frees ? malloc(800) : __libc_malloc(800);
    for (int i = 0; i < 100; i++)
        table[i] = malloc(1000);
    for (int i = 0; frees && i < 100; i++)
        __libc_free(table[i]), table[i] = NULL;
}
