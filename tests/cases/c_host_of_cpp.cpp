// A program without the C++ runtime loads a library that has it, and that meets bad_alloc.
// lib: libguest.so -DLIBRARY
// flags: -fno-exceptions -Wl,--as-needed
// exit: 0
// expect: guest_work allocs=10 bytes=1000 live=500
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#ifdef LIBRARY
#include <new>

static char *volatile sink;
static volatile size_t too_much = SIZE_MAX / 4;

extern "C" __attribute__((noipa)) void guest_work() {
    for (int i = 0; i < 10; i++) {
        sink = new char[100];
        if (i % 2)
            delete[] sink;
    }
}

extern "C" int guest_fail() {
    try {
        sink = new char[too_much];
    } catch (const std::bad_alloc &) {
        return 1 + ((sink = new (std::nothrow) char[too_much]) == nullptr);
    }
    return 0;
}
#else
int main() {
    printf("runtime loaded: %d\n", dlopen("libstdc++.so.6", RTLD_NOW | RTLD_NOLOAD) != NULL);
    void *guest = dlopen("./libguest.so", RTLD_NOW);
    ((void (*)())dlsym(guest, "guest_work"))();
    printf("failures caught: %d\n", ((int (*)())dlsym(guest, "guest_fail"))());
}
#endif
