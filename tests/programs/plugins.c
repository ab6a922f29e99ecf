// Loads ./0.so, ./1.so and so on while there are any, and calls each one's work(), which allocates
// 100 bytes. Then it runs argv[1]. With -DPLUGIN it is such a library.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef PLUGIN
static void *volatile sink;

void work(void) { sink = malloc(100); }
#else
int main(int argc, char **argv) {
    for (int number = 0;; number++) {
        char name[32];
        snprintf(name, sizeof name, "./%d.so", number);
        void *plugin = dlopen(name, RTLD_NOW);
        if (!plugin)
            return argc != 2 || system(argv[1]) != 0;
        ((void (*)(void))dlsym(plugin, "work"))();
    }
}
#endif
