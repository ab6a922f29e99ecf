// Makes a scan take long, whatever the machine's speed: a thread that waits in vfork cannot be stopped.
//
//   slow_to_hold                 waits in vfork for two seconds
//   slow_to_hold exit SECONDS    exits while a thread waits in vfork
//   slow_to_hold run PROGRAM     waits for `PROGRAM exit 2`
//
// The first and the last write "begun " before their wait, and "ended" after it. Input ends a wait in vfork early.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile g_block;
static int g_seconds = 2;
static volatile int g_is_waiting;

static void *wait_in_vfork(void *unused) {
    if (vfork() == 0) {
        g_is_waiting = 1;
        poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, g_seconds * 1000);
        _exit(0);
    }
    return unused;
}

static int exit_while_waiting(int seconds) {
    g_seconds = seconds;
    pthread_t thread;
    pthread_create(&thread, NULL, wait_in_vfork, NULL);
    while (!g_is_waiting)
        usleep(1000);
    return 0;
}

static void run(const char *program) {
    if (fork() == 0) {
        execl(program, program, "exit", "2", NULL);
        abort();
    }
    wait(NULL);
}

int main(int count, char **words) {
    g_block = malloc(100);
    if (count == 3 && strcmp(words[1], "exit") == 0)
        return exit_while_waiting(atoi(words[2]));
    write(1, "begun ", 6);
    if (count == 3)
        run(words[2]);
    else
        wait_in_vfork(NULL);
    write(1, "ended", 5);
    return 0;
}
