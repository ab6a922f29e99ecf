// Runs a program from a stack of one page, with an environment that is too large to copy there.
// flags: -Wl,-z,now
// exit: 0
// expect: in_new_program allocs=1 bytes=55 live=55
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

static void *volatile sink;
static char *arguments[3], *environment[1000];

__attribute__((noipa)) static void in_new_program(void) { sink = malloc(55); }

static void run(void) { execve(arguments[0], arguments, environment); }

int main(int argc, char **argv) {
    if (argc > 1)
        return in_new_program(), 0;
    arguments[0] = argv[0], arguments[1] = "again";
    for (int i = 0; i < 999; i++)
        environment[i] = "NAME=value";
    char *pages = mmap(NULL, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, 1 << 16, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = pages + (1 << 16), .ss_size = 4096};
    makecontext(&context, run, 0);
    return setcontext(&context);
}
