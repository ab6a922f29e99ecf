// A block stays ignored through a resize that fails, and no longer than it lasts, in a forked child too.
// record: --leak-check
// lost: 4000 4000
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((weak)) void __lsan_ignore_object(const void *);

static char *volatile sink;
static volatile size_t too_much = -4096;

__attribute__((noipa)) static void lose_in_its_place(void) {
    free(sink);
    sink = malloc(2000);
    sink = NULL;
}

int main(void) {
    __lsan_ignore_object(sink = malloc(70));
    sink = realloc(sink, too_much);
    sink = malloc(2000);
    __lsan_ignore_object(sink + 16);
    lose_in_its_place();
    __lsan_ignore_object(sink = malloc(2000));
    if (fork())
        return wait(NULL) < 0;
    lose_in_its_place();
}
