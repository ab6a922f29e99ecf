// `checksum` never allocates, and `doubled` is inlined away. The argument is a shell command to run.
#include <stdlib.h>

static char *volatile sink;

static inline __attribute__((always_inline)) int doubled(int value) { return 2 * value; }

__attribute__((noipa)) static int checksum(const char *bytes) { return doubled(bytes[0]) + bytes[1]; }

int main(int argc, char **argv) {
    sink = calloc(1, 100);
    return checksum(sink) || (argc > 1 && system(argv[1]));
}
