// Runs itself again by every means, each time with an environment that knows nothing of memrec.
// exit: 0
// expect: in_stage allocs=8 bytes=800 live=800
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void in_stage(void) { sink = malloc(100); }

int main(int argc, char **argv) {
    int stage = argc > 1 ? atoi(argv[1]) : 0;
    char next[] = {'1' + stage, 0}, *self = argv[0];
    char *arguments[] = {self, next, NULL}, *own[] = {"KEPT=yes", "LD_PRELOAD=libm.so.6", NULL};
    in_stage();
    printf("stage %d: %d arguments, the last %s; KEPT=%s\n", stage, argc, argv[argc - 1], getenv("KEPT") ?: "");
    fflush(stdout);
    clearenv();
    switch (stage) {
    case 0: execv(self, arguments); break;
    case 1: execle(self, self, next, "a", "b", "c", "d", "e", "f", NULL, own); break;
    case 2: execlp("env", "env", "-i", self, next, NULL); break;
    case 3: fexecve(open(self, O_RDONLY | O_CLOEXEC), arguments, own); break;
    case 4: execve(self, arguments, NULL); break;
    case 5: posix_spawn(NULL, self, NULL, NULL, arguments, own); break;
    case 6:
        if (vfork() == 0)
            _exit(execvpe(self, arguments, own));
    }
    wait(NULL);
    return 0;
}
