// A worker that skips the exit handlers has a verdict all the same.
// record: --leak-check
// record: --leak-check --sample 1g
// each: _exit _Exit quick_exit
// lost: 1000 1000
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void lose(void) {
    sink = malloc(1000);
    sink = NULL;
}

int main(int argc, char **argv) {
    if (argc < 2 || fork())
        return wait(NULL) < 0;
    void *volatile held = malloc(50);
    lose();
    if (!strcmp(argv[1], "_exit"))
        _exit(!held);
    if (!strcmp(argv[1], "_Exit"))
        _Exit(!held);
    quick_exit(!held);
}
