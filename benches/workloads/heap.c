// usage: heap hold|wait BLOCKS   links that many 215-byte blocks in random order; `wait` then says so and waits
//        heap watch              watches the clock until SIGTERM, and prints its longest gap in milliseconds
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void **volatile head;
static volatile sig_atomic_t ended;

static void end(int number) { ended = 1; }

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int watch(void) {
    double longest = 0;
    signal(SIGTERM, end);
    for (double last = milliseconds(), now; !ended; last = now) {
        for (volatile int i = 0; i < 1000; i++)
            ;
        if ((now = milliseconds()) - last > longest)
            longest = now - last;
    }
    return printf("%.1f\n", longest) < 0;
}

int main(int argc, char **argv) {
    if (strcmp(argv[1], "watch") == 0)
        return watch();
    long count = atol(argv[2]);
    void ***blocks = malloc(count * sizeof *blocks);
    for (long i = 0; i < count; i++) {
        long other = random() % (i + 1);
        blocks[i] = blocks[other];
        blocks[other] = memset(malloc(215), 1, 215);
    }
    for (long i = 0; i < count; i++) {
        *blocks[i] = head;
        head = blocks[i];
    }
    free(blocks);
    mmap(NULL, 64ul << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (strcmp(argv[1], "wait") == 0 && puts("ready") && fflush(stdout) == 0)
        pause();
    return 0;
}
