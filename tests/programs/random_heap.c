// Builds a heap at random from a seed, and prints how many of its blocks and bytes nothing leads to.
//
// usage: random_heap SEED [plain|odd|calm|fork|thread_fork|twin|no_break|own_break|corrupt]
//
// odd          every size is odd, so that no block ends where the next begins
// calm         no thread is in and out of malloc at the end
// fork         the parent builds one heap, and then a child another
// thread_fork  the same, but a thread forks, while others are in and out of malloc
// twin         after a fork, parent and child build the same heap at the same addresses, and only the child loses any
// no_break     the break cannot move, so that malloc's main arena goes on in mappings
// own_break    the program takes memory from the break now and then, and keeps a root there
// corrupt      a chunk's size is overwritten at the end
//
// A seed that divides by 3 starts no thread, and one that divides by 4 loses nothing.
// Each process prints: lost blocks, their bytes as asked for, their usable bytes, malloc's own count
// of the bytes in use, and the most lost blocks that one stale pointer could keep alive.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noipa))

enum { NODES = 3000, SLOTS = 3, WORKERS = 5, BUSY = 2, ROOTS = 8, SPARES = 500 };

// Addresses are kept inverted, so that this table holds nothing.
static struct node {
    uintptr_t inverted;
    size_t size;
    int next[SLOTS], reached, seen_from;
} nodes[NODES];

static struct roots {
    void *plain[ROOTS];
    char *inside[ROOTS];
    uint64_t tagged[ROOTS];
    struct __attribute__((packed)) { char tag; void *pointer; } packed[ROOTS];
} volatile roots[2], *volatile in_use = roots;
static __thread void *volatile t_root[2];
static void *volatile *volatile own_memory;
static size_t *volatile damaged;

static const char *way = "";
static uint64_t state;
static int chosen_for_stack[WORKERS];
static sem_t done, exiting;

static uint64_t below(uint64_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static void *address_of(int node) { return (void *)~nodes[node].inverted; }

static size_t random_size(void) {
    int kind = below(200);
    return kind == 0 ? 140000 + below(400000) : kind < 20 ? 1000 + below(6000) : 24 + below(200);
}

// Frees as much as it keeps, so that every kind of free list has something in it.
NOINLINE static void allocate(int first, int end) {
    void *spares[SPARES] = {0};
    for (int node = first; node < end; node++) {
        size_t size = nodes[node].size = random_size() | !strcmp(way, "odd");
        void *block = below(20) ? malloc(size) : memalign(32 << below(9), size);
        // Some blocks cross the size from which malloc maps them, in either direction or both.
        if (below(100) == 0)
            block = realloc(realloc(block, 140000 + below(2000000)), size);
        nodes[node].inverted = ~(uintptr_t)memset(block, 0, malloc_usable_size(block));
        int spare = below(SPARES);
        free(spares[spare]);
        spares[spare] = calloc(1, random_size());
        if (!strcmp(way, "own_break") && node % 400 == 0)
            memset(sbrk(1000 + 8 * below(1000)), 0, 1000);
    }
    for (int spare = 0; spare < SPARES; spare++)
        free(spares[spare]);
}

NOINLINE static void scrub_stack(void) {
    volatile char pad[32768];
    for (size_t i = 0; i < sizeof pad; i++)
        pad[i] = 0;
}

// Goes in and out of malloc, realloc and free for good, with blocks of every kind of bin and mapped ones.
NOINLINE static void stay_busy(void) {
    for (size_t round = 0;; round++) {
        void *volatile passing = calloc(1, round * 72 % 3000 + 1);
        if (round % 3 == 0)
            passing = realloc(passing, round % 999 ? round * 40 % 5000 + 1 : 3000000);
        free(passing);
        if (round == 100)
            sem_post(&done);
    }
}

// Workers take turns. The first ends, the next few are busy by the time that the process exits, and the others wait.
static void *work(void *argument) {
    long worker = (long)argument;
    int share = NODES / (WORKERS + 1);
    allocate(worker * share, (worker + 1) * share);
    scrub_stack();
    void *volatile held = worker ? address_of(chosen_for_stack[worker] = worker * share + below(share)) : NULL;
    sem_post(&done);
    if (worker > 0 && worker <= BUSY) {
        sem_wait(&exiting);
        stay_busy();
    }
    while (held)
        pause();
    return NULL;
}

static void make_busy(int workers) {
    for (int worker = 0; workers && worker < BUSY; worker++) {
        sem_post(&exiting);
        sem_wait(&done);
    }
}

static void reach(int node) {
    if (node < 0 || nodes[node].reached++)
        return;
    for (int slot = 0; slot < SLOTS; slot++)
        reach(nodes[node].next[slot]);
}

static void *root(void) {
    int node = below(NODES);
    reach(node);
    return address_of(node);
}

static void point(int from, int slot, int to) {
    nodes[from].next[slot] = to;
    ((void **)address_of(from))[slot] = to < 0 ? NULL : address_of(to);
}

// Lists, lists that are linked both ways, rings, and pointers at random.
NOINLINE static void link_nodes(int keeps_all) {
    for (int first = 0, length; first < NODES; first += length) {
        length = 1 + below(30);
        length = first + length > NODES ? NODES - first : length;
        int kind = below(4), last = first + length - 1;
        for (int node = first; node <= last; node++) {
            point(node, 0, node < last || (keeps_all && node + 1 < NODES) ? node + 1 : kind == 0 ? first : -1);
            point(node, 1, kind == 1 && node > first ? node - 1 : -1);
            point(node, 2, below(25) ? -1 : (int)below(NODES));
        }
    }
    for (int i = 0; i < ROOTS; i++) {
        in_use->plain[i] = root();
        in_use->inside[i] = (char *)root() + 8 + below(16);
        in_use->tagged[i] = (uintptr_t)root() | (1 + below(65535)) << 48;
        in_use->packed[i].pointer = root();
    }
    if (keeps_all)
        reach(0), in_use->plain[0] = address_of(0);
    t_root[in_use - roots] = root();
    own_memory = !strcmp(way, "own_break")
                     ? (void *)(((uintptr_t)sbrk(64) + 7) & ~7ul)
                     : mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *own_memory = root();
}

// Counts the lost blocks that a node leads to, and that have not been seen from `origin` yet.
static size_t count_lost(int node, int origin) {
    if (node < 0 || nodes[node].reached || nodes[node].seen_from == origin + 1)
        return 0;
    nodes[node].seen_from = origin + 1;
    size_t count = 1;
    for (int slot = 0; slot < SLOTS; slot++)
        count += count_lost(nodes[node].next[slot], origin);
    return count;
}

NOINLINE static void print_truth(void) {
    size_t blocks = 0, bytes = 0, usable = 0, most_behind_one = 0;
    for (int node = 0; node < NODES; node++) {
        if (!nodes[node].reached)
            blocks++, bytes += nodes[node].size, usable += malloc_usable_size(address_of(node));
        size_t behind = count_lost(node, node);
        most_behind_one = behind > most_behind_one ? behind : most_behind_one;
    }
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    struct mallinfo info = mallinfo();
    dprintf(1, "%zu %zu %zu %d %zu\n", blocks, bytes, usable, info.uordblks + info.hblkhd, most_behind_one);
}

NOINLINE static void build(int workers, int keeps_all) {
    memset(nodes, 0, sizeof nodes);
    for (long worker = 0; worker < workers; worker++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, (void *)worker);
        sem_wait(&done);
        if (worker == 0)
            pthread_join(thread, NULL);
    }
    allocate(workers * (NODES / (WORKERS + 1)), NODES);
    link_nodes(keeps_all);
    for (int worker = 1; worker < workers; worker++)
        reach(chosen_for_stack[worker]);
    print_truth();
}

// No later call of malloc looks at this chunk's size, so the program runs on.
NOINLINE static void corrupt(void) {
    damaged = calloc(1, 5000);
    damaged[-1] = 0x12345671;
}

static int workers, keeps_all;

// The child exits from here, since a thread that returned would leave it running.
static void *fork_and_build(void *unused) {
    if (fork() == 0) {
        in_use++;
        sem_init(&done, 0, 0);
        sem_init(&exiting, 0, 0);
        build(workers, keeps_all);
        make_busy(workers);
        scrub_stack();
        exit(0);
    }
    wait(NULL);
    return unused;
}

int main(int argc, char **argv) {
    int seed = state = atoi(argv[1]);
    way = argc > 2 ? argv[2] : "";
    workers = seed % 3 ? WORKERS : 0;
    keeps_all = seed % 4 == 0;
    sem_init(&done, 0, 0);
    sem_init(&exiting, 0, 0);
    if (!strcmp(way, "no_break"))
        mmap((void *)(((uintptr_t)sbrk(0) + 200000) & ~0xfffful), 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (!strcmp(way, "twin") && fork())
        keeps_all = 1;
    build(workers, keeps_all);
    scrub_stack();
    if (!strcmp(way, "fork"))
        fork_and_build(NULL);
    wait(NULL);
    if (!strcmp(way, "corrupt"))
        corrupt();
    if (strcmp(way, "calm"))
        make_busy(workers);
    if (!strcmp(way, "thread_fork")) {
        pthread_t thread;
        pthread_create(&thread, NULL, fork_and_build, NULL);
        pthread_join(thread, NULL);
    }
    scrub_stack();
}
