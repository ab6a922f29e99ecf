// Blocks whose stacks tell no type, since they come through an argument. With an argument of its own,
// it forks a child that holds as much again, or waits to be attached to.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct route { long key; struct route *next; char *note; char name[40]; };
struct peer { struct link *link; char name[56]; };
struct link { char window[200]; struct peer *owner; };
struct table { long used; struct route *routes; };

struct table g_table;
struct peer *volatile g_peer;

APART static void obtain(size_t size, void *out) {
    void *block = calloc(1, size);
    memcpy(out, &block, sizeof block);
}

APART static void lose_ring(void) {
    struct peer *peer = calloc(1, sizeof *peer);
    g_peer = peer;
    obtain(sizeof(struct link), &peer->link);
    peer->link->owner = peer;
    g_peer = NULL;
}

APART static void scrub_stack(void) {
    volatile char pad[32768];
    for (size_t i = 0; i < sizeof pad; i++) pad[i] = 0;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 2000; i++) {
        struct route *route;
        obtain(sizeof *route, &route);
        obtain(1000, &route->note);
        route->next = g_table.routes;
        g_table.routes = route;
    }
    for (int i = 0; i < 10; i++) lose_ring();
    scrub_stack();
    if (argc > 1 && !strcmp(argv[1], "fork") && fork()) wait(NULL);
    if (argc > 1 && !strcmp(argv[1], "wait")) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
}
