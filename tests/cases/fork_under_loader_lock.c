// Forks while another thread holds the loader's lock, which the child then never gets.
// exit: 0
// expect: in_child allocs=1 bytes=100 live=100
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t turn;
static void *volatile sink;

__attribute__((noipa)) static void in_child(void) { sink = malloc(100); }

static int stay(struct dl_phdr_info *module, size_t size, void *unused) {
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    return 1;
}

static void *hold_lock(void *unused) { return dl_iterate_phdr(stay, NULL), unused; }

int main(void) {
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    pthread_t thread;
    int status;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, hold_lock, NULL);
    pthread_barrier_wait(&turn);
    if (fork() == 0) {
        alarm(10);
        in_child();
        dlclose(libc);
        execl("/bin/true", "true", NULL);
    }
    wait(&status);
    pthread_barrier_wait(&turn);
    printf("child's status: %d\n", status);
}
