// One block under an inlined function, to be named however the binary was split or stripped.
#include <stdlib.h>
#include <string.h>

struct parcel { struct parcel *next; char label[4313]; };
void *volatile sink;

static inline __attribute__((always_inline)) void wrap(void) {
    struct parcel *parcel = malloc(sizeof *parcel);
    sink = parcel;
    sink = parcel->next = NULL;
}

// In a stripped binary its symbol is the nearest below the code of `ship`.
__attribute__((noipa, no_reorder)) void exported_neighbour(void) { sink = NULL; }

__attribute__((noipa, no_reorder)) static void ship(void) {
    wrap();
}

int main(void) {
    ship();
    exported_neighbour();
}
