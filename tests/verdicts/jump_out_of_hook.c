// A timeout jumps out of a hook, which the allocator's own signal makes certain. What follows is still seen.
// record: --leak-check
// each: itself child
// lost: 100000 100000
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static sigjmp_buf timeout;
static void *volatile sink;

static void on_fault(int number) { siglongjmp(timeout, number); }

int main(int argc, char **argv) {
    // realloc reads the size before the block, and faults on that before it has changed anything.
    char *volatile unreadable = mmap(NULL, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    for (volatile int round = 0; round < 2; round++) {
        if (!sigsetjmp(timeout, 1))
            sink = realloc(unreadable + 64, 10);
        if (round == 0 && *argv[argc - 1] == 'c' && fork())
            return wait(NULL) < 0;
        // The exit follows the second jump at once.
        for (int i = 0; round == 0 && i < 1000; i++)
            sink = malloc(100);
        sink = NULL;
    }
}
