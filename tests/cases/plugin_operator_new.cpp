// A program without the C++ runtime loads a library that replaces operator new.
// lib: libguest.so -DLIBRARY
// flags: -fno-exceptions -Wl,--as-needed
// exit: 0
// expect: guest_work allocs=1 bytes=20 live=20
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef LIBRARY
static int calls;
static int *volatile sink;

__attribute__((noipa)) void *operator new(size_t size) { return calls++, malloc(size + 16); }

extern "C" int guest_work() { return sink = new int, calls; }
#else
int main() { printf("%d\n", ((int (*)())dlsym(dlopen("./libguest.so", RTLD_NOW), "guest_work"))()); }
#endif
