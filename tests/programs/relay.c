// One thread allocates at full speed, which makes it the sole writer, and then lets another have a turn. It holds
// a small block throughout that turn, and makes a large one only afterwards. The other thread has a large block
// within its turn. So the peak is one large block and one small, and any wrong order of events changes it.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define SITE __attribute__((noipa)) static

enum { TURNS = 40, CHURN = 20000, LARGE = 100000, SMALL = 10000 };

static atomic_int turn;
static void *volatile passing;

SITE void churn(int count) {
    for (int i = 0; i < count; i++) {
        passing = malloc(16);
        free(passing);
    }
}

SITE void *large(void) { return passing = malloc(LARGE); }

SITE void *small(void) { return passing = malloc(SMALL); }

static void wait_for(int wanted) {
    while (atomic_load(&turn) != wanted)
        sched_yield();
}

static void *take_turns(void *unused) {
    for (int i = 0; i < TURNS; i++) {
        wait_for(2 * i + 1);
        free(large());
        atomic_store(&turn, 2 * i + 2);
    }
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, take_turns, NULL);
    for (int i = 0; i < TURNS; i++) {
        churn(CHURN + i);
        void *volatile held = small();
        atomic_store(&turn, 2 * i + 1);
        wait_for(2 * i + 2);
        free(held);
        free(large());
    }
    return pthread_join(other, NULL);
}
