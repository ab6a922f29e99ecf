// Layers of wrappers whose names say nothing, beside functions that only resemble them.
// Each site allocates a size of its own, which the test knows.
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

struct row { long id; char text[]; };
void *volatile sink;
size_t used;

APART void *obtain(size_t size) {
    void *block = malloc(size);
    if (!block) abort();
    used += size;
    return block;
}
APART void *take(int zone, size_t size) {
    void *block = obtain(size);
    used += zone;
    return memset(block, 0, size);
}
APART void load_rows(void) { sink = take(1, 9000); }
APART void load_index(void) { sink = take(2, 5000); }

// A constructor takes a size too, but fills its block.
APART struct row *new_row(size_t length) {
    struct row *row = malloc(sizeof *row + length);
    row->id = length;
    return row;
}
APART void add_rows(void) { sink = new_row(992); sink = new_row(1992); }

// With one caller, it says as much as that caller does.
APART void *scratch_space(size_t size) { void *block = malloc(size); used++; return block; }

int main(void) {
    load_rows();
    load_index();
    add_rows();
    sink = scratch_space(700);
}
