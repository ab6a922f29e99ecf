// One thread calls _exit(7). The other would replace that status if it were let run until the recorder answers.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static void *resume_recorder_and_fail(void *unused) {
    usleep(500000);
    kill(getppid(), SIGCONT);
    abort();
    return unused;
}

int main(void) {
    pthread_t thread;
    pid_t recorder = getppid();
    int gate[2];
    char letter;
    if (pipe(gate))
        return 1;
    // The child lets the recorder go on once this process has ended.
    if (!fork()) {
        close(gate[1]);
        return read(gate[0], &letter, 1) || kill(recorder, SIGCONT);
    }
    pthread_create(&thread, NULL, resume_recorder_and_fail, NULL);
    kill(recorder, SIGSTOP);
    _exit(7);
}
