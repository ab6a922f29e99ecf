// A parent with two workers that rewrite their command lines. The one with less on its heap is the more
// resident. With an argument that begins with _, the parent ends with _Exit.
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *volatile sink;

int main(int argc, char **argv) {
    for (int worker = 0; worker < 2; worker++) {
        if (!fork()) {
            sink = malloc(worker ? 4 << 20 : 16 << 20);
            if (worker)
                memset(sink, 1, 4 << 20);
            strncpy(argv[0], worker ? "db: busy" : "db: idle", strlen(argv[0]));
            return 0;
        }
    }
    sink = malloc(100);
    while (wait(NULL) > 0) {}
    if (argc > 1 && argv[1][0] == '_')
        _Exit(0);
}
