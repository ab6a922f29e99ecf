// An allocator beneath the hook stops and discards profile N inside its Nth allocation, with and
// without an immediate restart, and a signal handler steers too. Only `kept` may show.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "memrec.h"

#ifdef LIBRARY
void *__libc_malloc(size_t);
int until_discard, restart, failures;

void *malloc(size_t size) {
    if (until_discard && --until_discard == 0)
        failures += memrec_stop() || memrec_discard() || (restart && (memrec_start() || memrec_discard()));
    return __libc_malloc(size);
}
#else
extern int until_discard, restart, failures;
static void *volatile held[40][40], *volatile sink;
static volatile int signals;

__attribute__((noipa)) static void thrown_away(int profile) {
    for (int i = 0; i < profile; i++)
        held[profile][i] = malloc(64);
}

__attribute__((noipa)) static void kept(void) { sink = malloc(100); }

static void on_alarm(int number) { failures += memrec_discard(), signals++; }

int main(void) {
    for (int profile = 1; profile < 40; profile++) {
        if (!restart)
            failures += memrec_start();
        until_discard = profile;
        restart = profile % 2;
        thrown_away(profile);
    }
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    while (signals < 20)
        free(sink = malloc(48));
    signal(SIGALRM, SIG_IGN);

    failures += memrec_discard();
    kept();
    for (int i = 0; i < 40 * 40; i++)
        free(held[i / 40][i % 40]);
    kept();
    failures += memrec_mark("the end") || memrec_stop() || memrec_stop() == 0 || memrec_mark("5s") == 0;
    free(sink);
    return failures != 0;
}
#endif
