/* memrec.h: steer a memrec recording from inside a C or C++ program. MIT licence.
 *
 * There is nothing to link (before glibc 2.34, add -ldl). When the program is not being
 * recorded the calls do nothing, and those with a result return -1. From main on, all are
 * safe in a signal handler and inside an allocator. */
#ifndef MEMREC_H
#define MEMREC_H

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

struct memrec_functions_ {
    int (*start)(void), (*stop)(void), (*discard)(void), (*scan)(void), (*mark)(const char *);
    void (*alloc)(const void *, size_t, const char *), (*release)(const void *);
    int known;
};

static struct memrec_functions_ memrec_;

static __inline__ void memrec_find_(void *function, const char *name) {
    void *address = dlsym((void *)0 /* RTLD_DEFAULT */, name);
    if (!address)
        dlerror();
    memcpy(function, &address, sizeof address);
}

/* A constructor, so that the calls need no lookup in a signal handler or inside an allocator. */
__attribute__((constructor)) static void memrec_load_(void) {
    if (memrec_.known)
        return;
    memrec_.known = 1;
    memrec_find_(&memrec_.start, "memrec_start");
    if (!memrec_.start)
        return;
    memrec_find_(&memrec_.stop, "memrec_stop");
    memrec_find_(&memrec_.discard, "memrec_discard");
    memrec_find_(&memrec_.scan, "memrec_scan");
    memrec_find_(&memrec_.mark, "memrec_mark");
    memrec_find_(&memrec_.alloc, "memrec_alloc");
    memrec_find_(&memrec_.release, "memrec_free");
}

/* Each of these five returns 0 once it holds in every recorded process, or -1. */

/* Opens a new profile and samples. Fails if already sampling. */
static __inline__ int memrec_start(void) {
    memrec_load_();
    return memrec_.start ? memrec_.start() : -1;
}

/* Takes no new samples, but still follows frees. Fails if not sampling. */
static __inline__ int memrec_stop(void) {
    memrec_load_();
    return memrec_.stop ? memrec_.stop() : -1;
}

/* Throws away the latest profile. If it was sampling, a fresh one begins at once. */
static __inline__ int memrec_discard(void) {
    memrec_load_();
    return memrec_.discard ? memrec_.discard() : -1;
}

/* Scans for lost blocks now. */
static __inline__ int memrec_scan(void) {
    memrec_load_();
    return memrec_.scan ? memrec_.scan() : -1;
}

/* Names this instant. The name must not read as a time, and has at most 200 bytes. */
static __inline__ int memrec_mark(const char *name) {
    memrec_load_();
    return memrec_.mark ? memrec_.mark(name) : -1;
}

/* A pool or arena has handed out a block; see it with --heap pool. `type` may be NULL. */
static __inline__ __attribute__((always_inline)) void memrec_alloc(const void *block, size_t size, const char *type) {
    memrec_load_();
    if (memrec_.alloc)
        memrec_.alloc(block, size, type);
}

/* Call it before the pool can hand the block out again. */
static __inline__ void memrec_free(const void *block) {
    memrec_load_();
    if (memrec_.release)
        memrec_.release(block);
}

#endif
