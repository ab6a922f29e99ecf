// Forks workers one after another: worker N of the first three holds N MiB, and each further one 100 bytes.
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void work(size_t size) { sink = malloc(size); }

int main(int argc, char **argv) {
    for (int worker = 1; worker <= atoi(argv[1]); worker++) {
        if (fork() == 0) {
            work(worker <= 3 ? worker << 20 : 100);
            _exit(0);
        }
        wait(NULL);
    }
    work(3 << 20);
    return 0;
}
