// Starts a child by pidfd_spawn with an empty environment. The library stands in for glibc 2.39's function.
// lib: libspawn.so -DLIBRARY
// flags: -L. -lspawn -Wl,-rpath,$ORIGIN
// exit: 0
// expect: in_child allocs=1 bytes=77 live=77
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int pidfd_spawn(int *, const char *, const void *, const void *, char **, char **);

#ifdef LIBRARY
int pidfd_spawn(int *file, const char *path, const void *actions, const void *options, char **argv, char **envp) {
    pid_t child = vfork();
    if (child == 0)
        _exit(syscall(SYS_execve, path, argv, envp));
    return (*file = syscall(SYS_pidfd_open, child, 0)) < 0;
}
#else
static void *volatile sink;

__attribute__((noipa)) static void in_child(void) { sink = malloc(77); }

int main(int argc, char **argv) {
    int file, status = 1;
    if (argc > 1)
        return in_child(), 0;
    pidfd_spawn(&file, argv[0], NULL, NULL, (char *[]){argv[0], "child", NULL}, (char *[]){NULL});
    wait(&status);
    return status;
}
#endif
