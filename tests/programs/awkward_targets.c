// Programs that attaching or scanning could harm; the argument picks one. Each prints a dot once it is
// ready, and exits 0 once its input has ended, unless it was harmed.
//
// idle       waits for the end of its input with a value in errno, in a vector register and in its signal mask
// exec       starts and ends threads all the time, and at the end runs /bin/true
// loader     has a thread that waits inside dl_iterate_phdr for a mutex, which the first thread holds
// vfork      has a thread that cannot be stopped, since it waits for its vfork child
// stored     for each letter, allocates 300 bytes and releases them through pointers that it took at the start
// transfers  has threads in the middle of a write to a pipe and of a recv with MSG_WAITALL
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BYTES = 1 << 20 };
static unsigned char sent[BYTES], received[BYTES], piped[BYTES];
static int pipe_ends[2], sockets[2];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t begun;

static void require(int condition) {
    if (!condition)
        _exit(3);
}

static void await_end(void) {
    char letter;
    require(write(1, ".", 1) == 1 && read(0, &letter, 1) == 0);
}

static void idle(void) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    require(write(1, ".", 1) == 1);
    errno = EDOM;
    char letter;
    long result = -1;
    double kept = 1.5;
#ifdef __x86_64__
    __asm__ volatile("syscall" : "=a"(result), "+x"(kept) : "0"(SYS_read), "D"(0), "S"(&letter), "d"(1) : "rcx", "r11", "memory");
#else
    result = read(0, &letter, 1);
#endif
    require(result == 0 && kept == 1.5 && errno == EDOM);
    sigprocmask(SIG_SETMASK, NULL, &mask);
    require(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGTERM));
}

static void *brief(void *unused) { return unused; }

static void *spawn(void *unused) {
    for (pthread_t thread;;)
        if (pthread_create(&thread, NULL, brief, NULL) == 0)
            pthread_join(thread, NULL);
    return unused;
}

static int await_mutex(struct dl_phdr_info *info, size_t size, void *data) {
    sem_post(&begun);
    return !pthread_mutex_lock(&mutex);
}

static void *iterate(void *unused) { return dl_iterate_phdr(await_mutex, NULL), unused; }

static void *await_child(void *unused) {
    if (vfork() == 0) {
        char letter;
        sem_post(&begun);
        _exit(syscall(SYS_read, 0, &letter, 1));
    }
    return unused;
}

static void *write_all(void *unused) { return require(write(pipe_ends[1], sent, BYTES) == BYTES), unused; }
static void *receive_all(void *unused) { return require(recv(sockets[0], received, BYTES, MSG_WAITALL) == BYTES), unused; }

static int queued(int descriptor) {
    int bytes;
    return ioctl(descriptor, FIONREAD, &bytes), bytes;
}

// Each letter of its input moves both transfers on a little.
static void transfers(void) {
    pthread_t writer, receiver;
    for (int i = 0; i < BYTES; i++)
        sent[i] = i % 251;
    require(pipe(pipe_ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    pthread_create(&writer, NULL, write_all, NULL);
    pthread_create(&receiver, NULL, receive_all, NULL);
    int done = 0;
    for (char letter = '.'; done == 0 || read(0, &letter, 1) == 1; done += 4096) {
        require(read(pipe_ends[0], piped + done, 4096) == 4096 && write(sockets[1], sent + done, 4096) == 4096);
        while (queued(sockets[0]) > 0)
            usleep(100);
        require(write(1, &letter, 1) == 1);
    }
    require(write(sockets[1], sent + done, BYTES - done) == BYTES - done);
    while (done < BYTES)
        done += read(pipe_ends[0], piped + done, BYTES - done);
    pthread_join(writer, NULL);
    pthread_join(receiver, NULL);
    require(!memcmp(sent, received, BYTES) && !memcmp(sent, piped, BYTES));
}

__attribute__((noipa)) static void *lend(size_t size) { return memset(malloc(size), 1, size); }

static void stored(void) {
    void (*volatile release)(void *) = free;
    void *(*volatile resize)(void *, size_t) = realloc;
    for (char letter = '.'; write(1, &letter, 1) == 1 && read(0, &letter, 1) == 1;) {
        release(lend(100));
        char *old = lend(200), *moved = resize(old, 1 << 26);
        require(moved != old && moved[199] == 1);
        release(moved);
    }
}

int main(int argc, char **argv) {
    pthread_t thread;
    sem_init(&begun, 0, 0);
    if (!strcmp(argv[1], "idle")) {
        idle();
    } else if (!strcmp(argv[1], "exec")) {
        pthread_create(&thread, NULL, spawn, NULL);
        pthread_create(&thread, NULL, spawn, NULL);
        await_end();
        return execl("/bin/true", "true", NULL);
    } else if (!strcmp(argv[1], "stored")) {
        stored();
    } else if (!strcmp(argv[1], "transfers")) {
        transfers();
    } else {
        pthread_mutex_lock(&mutex);
        pthread_create(&thread, NULL, strcmp(argv[1], "loader") ? await_child : iterate, NULL);
        sem_wait(&begun);
        await_end();
        pthread_mutex_unlock(&mutex);
        pthread_join(thread, NULL);
        require(dlopen("libm.so.6", RTLD_NOW) != NULL);
    }
    return 0;
}
