// Loads a plugin, deletes its file, allocates in it and unloads it, all within microseconds.
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile sink;

#ifdef PLUGIN
void work(void) { sink = malloc(4328); }
#else
int main(void) {
    usleep(50000);
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    unlink("./plugin.so");
    ((void (*)(void))dlsym(plugin, "work"))();
    return dlclose(plugin);
}
#endif
