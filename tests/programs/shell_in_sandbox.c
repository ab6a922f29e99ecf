// Starts shells with system and popen. With an argument it first leaves the recorder's network namespace.
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    (void)argv;
    free(malloc(1));
    if (argc > 1 && unshare(CLONE_NEWNET))
        return 1;
    return system("true") || pclose(popen("true", "r")) || !popen("true", "r");
}
