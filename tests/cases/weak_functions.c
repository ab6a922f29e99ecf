// Tests for functions that it can do without, and calls those that seem to be there. None is.
// flags: -fPIC -Wl,-z,lazy
// exit: 0
// expect: work allocs=1 bytes=64 live=0
#include <stdio.h>
#include <stdlib.h>

__attribute__((weak)) void *_Znwm(size_t);
__attribute__((weak)) void _ZdlPv(void *);

__attribute__((noipa)) static void work(void) {
    void *volatile block = _Znwm ? _Znwm(64) : malloc(64);
    _ZdlPv ? _ZdlPv(block) : free(block);
}

int main(void) {
    printf("operator new is %s\n", _Znwm ? "there" : "missing");
    work();
}
