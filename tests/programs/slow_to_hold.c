// Makes a scan take long, whatever the machine's speed: a thread that waits in vfork cannot be stopped. It writes
// "begun " before that wait, and "ended" after it.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void *volatile g_block;

int main(void) {
    g_block = malloc(100);
    write(1, "begun ", 6);
    if (vfork() == 0) {
        nanosleep(&(struct timespec){.tv_sec = 2}, NULL);
        _exit(0);
    }
    write(1, "ended", 5);
    return 0;
}
