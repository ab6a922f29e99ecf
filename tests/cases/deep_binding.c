// A library opened with RTLD_DEEPBIND finds libc's malloc and free before any preloaded ones.
// lib: libguest.so -DLIBRARY -fno-builtin
// exit: 0
// expect: guest_work allocs=2 bytes=106 live=100
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#ifdef LIBRARY
static void *volatile sink;

void guest_work(void) {
    free(strdup("hello"));
    sink = malloc(100);
}
#else
int main(void) { ((void (*)(void))dlsym(dlopen("./libguest.so", RTLD_NOW | RTLD_DEEPBIND), "guest_work"))(); }
#endif
