// A wrapper that hands its block over through an argument, so that nothing marks it as one.
#include <stdlib.h>

#define APART __attribute__((noipa))

void *block;
APART void fetch(size_t size, void **out) { *out = malloc(size); }
#define CALLER(name, size) APART void name(void) { fetch(size, &block); block = NULL; }
CALLER(north, 1000) CALLER(south, 1100) CALLER(east, 1200) CALLER(west, 1300)

int main(void) { north(); south(); east(); west(); }
