// Puts an allocator at the front of LD_PRELOAD and runs itself again, as launcher scripts do.
// needs: libjemalloc.so.2
// exit: 0
// expect: work allocs=1 bytes=900 live=900
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void work(void) { sink = malloc(900); }

int main(int argc, char **argv) {
    char libraries[4096];
    if (argc > 1)
        return work(), 0;
    snprintf(libraries, sizeof libraries, "libjemalloc.so.2:%s", getenv("LD_PRELOAD") ?: "");
    setenv("LD_PRELOAD", libraries, 1);
    return execl(argv[0], argv[0], "again", NULL);
}
