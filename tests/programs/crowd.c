// Allocates 7,777 bytes under before_forking, and starts as many children as argv[1] says and its limits allow.
// Each child allocates 100 bytes under in_child. All stay until the parent has printed how many there
// are and its input has ended.
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void before_forking(void) { sink = malloc(7777); }
__attribute__((noipa)) static void in_child(void) { sink = malloc(100); }

int main(int argc, char **argv) {
    int gate[2], children = 0;
    char letter;
    if (argc != 2 || pipe(gate) != 0)
        return 1;
    before_forking();
    for (pid_t pid; children < atoi(argv[1]) && (pid = fork()) >= 0; children++) {
        if (pid == 0) {
            close(gate[1]);
            in_child();
            // This way out asks for no scan, which leaves the parent's as the only one.
            syscall(SYS_exit_group, read(gate[0], &letter, 1));
        }
    }
    dprintf(1, "%d", children);
    while (read(0, &letter, 1) > 0)
        ;
    // The children go only with the parent, so that its exit finds the limits used up.
    return 0;
}
