// Allocating raises no floating-point exception, and traps on none.
// flags: -Wl,--no-as-needed -lm
// exit: 0
#define _GNU_SOURCE
#include <fenv.h>
#include <stdlib.h>

static void *volatile sink;

int main(void) {
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
    for (int i = 0; i < 1000; i++)
        free(sink = malloc(10000));
    return fetestexcept(FE_ALL_EXCEPT) != 0;
}
