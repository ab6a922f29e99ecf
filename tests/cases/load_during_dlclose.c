// Another thread loads a library in the place of one that has been unloaded, before dlclose has returned.
// lib: libold.so -DPLUGIN=old_work -DFRAME=100
// lib: libnew.so -DPLUGIN=new_work -DFRAME=1
// lib: libslow.so -DSLOW
// flags: -L. -lslow -Wl,-rpath,$ORIGIN
// exit: 0
// expect: old_work allocs=1 bytes=100 live=100
// expect: new_work allocs=1 bytes=1 live=1
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

extern void *(*meanwhile)(void *);

#ifdef PLUGIN
void *PLUGIN(void) {
    void *volatile block = malloc(FRAME);
    return block;
}
#elif defined SLOW
void *(*meanwhile)(void *);

int dlclose(void *handle) {
    pthread_t thread;
    int result = ((int (*)(void *))dlsym(RTLD_NEXT, "dlclose"))(handle);
    return result || pthread_create(&thread, NULL, meanwhile, NULL) || pthread_join(thread, NULL);
}
#else
static const char *plugins[2][2] = {{"./libnew.so", "new_work"}, {"./libold.so", "old_work"}};

static void *run(void *is_old) {
    const char **volatile names = plugins[is_old != NULL];
    void *library = dlopen(names[0], RTLD_NOW);
    ((void *(*)(void))dlsym(library, names[1]))();
    return library;
}

int main(void) {
    pthread_t thread;
    void *library;
    pthread_create(&thread, NULL, run, "old");
    pthread_join(thread, &library);
    meanwhile = run;
    return dlclose(library);
}
#endif
