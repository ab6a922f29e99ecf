// A forked worker drops a doubly linked list, in which every block is pointed at.
// record: --leak-check
// record: --leak-check --sample 64k
// lost: 10160000 10160000
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct job { struct job *next, *previous; char payload[1000]; };
static struct job *volatile queue;
static void *volatile inherited;

__attribute__((noipa)) static void drop_queue(void) {
    for (int i = 0; i < 10000; i++) {
        struct job *job = calloc(1, sizeof *job);
        if ((job->next = queue))
            queue->previous = job;
        queue = job;
    }
    queue = NULL;
}

__attribute__((noipa)) static void scrub_stack(void) {
    volatile char pad[32768];
    for (size_t i = 0; i < sizeof pad; i++)
        pad[i] = 0;
}

int main(void) {
    inherited = malloc(5000);
    if (fork())
        return wait(NULL) < 0;
    drop_queue();
    scrub_stack();
}
