// Allocates from generated code, and lists that code in a perf map, whose path it prints.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// push %rbp; call *%rsi; pop %rbp; ret
static const unsigned char machine_code[] = {0x55, 0xff, 0xd6, 0x5d, 0xc3};

int main(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, machine_code, sizeof machine_code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);

    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p 5 replaced\nnot a line of a map\n%lx 5 JS:*render app.js:7\n", page, (long)page);
    fclose(map);
    printf("%s", path);

    void *(*generated)(size_t, void *(*)(size_t)) = page;
    return !generated(4328, malloc);
}
