// A busy program loses 200 small blocks, long after the exact start. Each is usable to 104 bytes.
// record:
// lost: 19000 20800
#include <stdlib.h>

static void *volatile sink;

__attribute__((noipa)) static void lose_reply(void) { sink = calloc(1, 100); }

int main(void) {
    for (long i = 1; i <= 30000000; i++) {
        free(sink = malloc(400));
        if (i > 10000000 && i % 100000 == 0)
            lose_reply();
    }
    sink = NULL;
}
