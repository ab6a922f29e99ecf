// Allocates through two functions of generated code, which keep frame pointers and have no unwind
// tables. It lists them in a perf map, whose path it prints.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// void *outer(size_t size, void *(*allocate)(size_t)), and 11 bytes on, the same for inner
static const unsigned char machine_code[] = {
    0x55, 0x48, 0x89, 0xe5, // push %rbp; mov %rsp, %rbp
    0xe8, 0x02, 0, 0, 0,    // call inner
    0x5d, 0xc3,             // pop %rbp; ret
    0x55, 0x48, 0x89, 0xe5, // push %rbp; mov %rsp, %rbp
    0xff, 0xd6,             // call *%rsi
    0x5d, 0xc3,             // pop %rbp; ret
};

int main(void) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, machine_code, sizeof machine_code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);

    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p 4 replaced\nnot a line of a map\n", page + 14);
    fprintf(map, "%lx b JS:serve app.js:2\n%lx 8 JS:*render app.js:7\n", (long)page, (long)page + 11);
    fclose(map);
    printf("%s", path);

    void *(*generated)(size_t, void *(*)(size_t)) = (void *)page;
    return !generated(4328, malloc);
}
