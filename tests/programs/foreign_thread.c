// Has a thread that libc did not make, and that therefore must never call into libc. It is the first thread to wait in
// a plain system call: the main thread waits for a mutex, and a later thread echoes the input.
//
// own      the thread's pointer lies amid the program's data
// shared   the thread has the main thread's pointer, and so its errno and its other thread-locals
//
// It exits 0 at the end of its input, unless the data or the thread-locals have changed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static char stack[1 << 16] __attribute__((aligned(64))), data[1 << 16] __attribute__((aligned(64)));
static pthread_mutex_t echoing = PTHREAD_MUTEX_INITIALIZER;
static volatile int has_locked;

// `syscall` touches no thread-local unless the call fails. Link with `-z now`, since the loader's lookup would.
static int wait_forever(void *unused) { return syscall(SYS_ppoll, NULL, 0, NULL, NULL); }

static void *echo_input(void *unused) {
    pthread_mutex_lock(&echoing);
    has_locked = 1;
    for (char letter; read(0, &letter, 1) == 1 && write(1, &letter, 1) == 1;) {}
    pthread_mutex_unlock(&echoing);
    return unused;
}

int main(int argc, char **argv) {
    memset(data, 1, sizeof data);
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    if (strcmp(argv[1], "own") == 0)
        flags |= CLONE_SETTLS;
    if (clone(wait_forever, stack + sizeof stack, flags, NULL, NULL, data + sizeof data / 2, NULL) < 0)
        return 2;

    // The error is kept in a thread-local, until the next dlopen with this thread's pointer.
    dlopen("/no/such/library", RTLD_NOW);
    pthread_t echoer;
    pthread_create(&echoer, NULL, echo_input, NULL);
    while (!has_locked)
        sched_yield();
    pthread_mutex_lock(&echoing);
    for (size_t i = 0; i < sizeof data; i++)
        if (((volatile char *)data)[i] != 1)
            return 3;
    return dlerror() ? 0 : 4;
}
