// A parent loses 1,000 bytes, and each of its three children 200 more. The parent's are charged once,
// whether it ends after its children or before them.
// record: --leak-check
// record: --leak-check --sample 1g
// each: waits leaves
// lost: 1600 1600
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void lose(size_t size) {
    sink = memset(malloc(size), 1, size);
    sink = NULL;
}

int main(int argc, char **argv) {
    int waits = !strcmp(argv[argc - 1], "waits"), parent_runs[2];
    char nothing;
    if (pipe(parent_runs))
        return 1;
    lose(1000);
    for (int i = 0; i < 3; i++) {
        if (fork() == 0) {
            close(parent_runs[1]);
            lose(200);
            return waits ? 0 : read(parent_runs[0], &nothing, 1);
        }
    }
    while (waits && wait(NULL) > 0) {}
}
