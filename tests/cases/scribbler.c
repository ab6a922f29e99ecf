// Children write noise over whatever they share with a recorder. The parent's record must not suffer.
// exit: 0
// expect: in_parent allocs=12 bytes=1200 live=1200
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile sink;

__attribute__((noipa)) static void in_parent(void) { sink = malloc(100); }

static void scribble(unsigned seed) {
    FILE *maps = fopen("/proc/self/maps", "r");
    uint64_t *start = NULL, *end = NULL;
    for (char line[512]; fgets(line, sizeof line, maps);)
        if (strstr(line, "memrec-queue"))
            sscanf(line, "%p-%p", &start, &end);
    srandom(seed);
    // The header and each segment are 1,024 words. A segment begins with its state, which mostly stays
    // one that the reader accepts, so that it goes on to the noise.
    for (uint64_t *word = start; word < end; word++) {
        *word = (uint64_t)random() << 33 >> random() % 64 ^ random() % 40;
        if ((word - start) % 1024 == 0 && seed % 4)
            *word = 1022 << 2 | 2;
    }
    if (start)
        *start = seed % 2 ? 60000 : UINT64_MAX - seed;
}

int main(void) {
    for (unsigned seed = 0; seed < 12; seed++) {
        if (fork() == 0) {
            scribble(seed);
            usleep(20000);
            syscall(SYS_exit_group, 0); // No hook is in its way.
        }
        wait(NULL);
        in_parent();
    }
    puts("done");
}
