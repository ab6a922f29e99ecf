// Exits while threads wait in calls that fail with EINTR after any stop by a debugger.
// exit: 0
// expect: hold allocs=1 bytes=100 live=100
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void hold(void) { sink = malloc(100); }

static void *in_epoll(void *unused) {
    epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1);
    _exit(1);
}

static void *in_sigwaitinfo(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    sigwaitinfo(&none, NULL);
    _exit(2);
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_epoll, NULL);
    pthread_create(&thread, NULL, in_sigwaitinfo, NULL);
    hold();
    usleep(50000);
    puts("done");
}
