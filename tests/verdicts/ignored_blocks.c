// What LeakSanitizer is told to ignore is not lost, nor what that holds, until its address is used again.
// record: --leak-check
// record: --leak-check --sample 1g
// lost: 4008 4008
#include <stdlib.h>

__attribute__((weak)) void __lsan_ignore_object(const void *), __lsan_disable(void), __lsan_enable(void);

static void **volatile sink;

__attribute__((noipa)) static void work(void) {
    sink = malloc(20);
    *sink = malloc(300);
    __lsan_ignore_object(sink);
    __lsan_disable();
    __lsan_disable();
    __lsan_enable();
    for (int i = 0; i < 10; i++)
        sink = i % 2 ? calloc(1, 3) : realloc(malloc(5), 500);
    __lsan_enable();
    __lsan_ignore_object(sink = malloc(4008));
    free(sink);
    sink = malloc(4008);
    sink = NULL;
}

int main(void) { work(); }
