// Each way in which C code says what a block is. A "type" comment gives a row that must appear, as
// name | size | pointer bytes | bytes allocated; a "never" comment gives a word that must not.
#include <stdlib.h>
#include <string.h>

#define SITE __attribute__((noinline))
void *volatile sink;
volatile size_t seven = 7;

SITE void use(void *block) { sink = block; }

SITE void *xcalloc(size_t count, size_t size) {
    void *block = calloc(count, size);
    if (!block)
        abort();
    return block;
}

// type: struct request | 56 | 16 | 56
struct request { struct request *next; char *path; char body[40]; };
SITE void declared_on_the_line(void) {
    struct request *request = malloc(sizeof *request);
    use(request);
    use(request);
}

// type: Session | 72 | 32 | 72
typedef struct { void *slots[4]; long counts[5]; } Session;
SITE void declared_earlier(void) {
    Session *session;
    use(NULL);
    session = xcalloc(1, sizeof *session);
    use(session);
    use(session);
}

// type: struct point[] | 24 | 0 | 168
// type: struct shape | 48 | 8 | 48
struct point { double x, y, z; };
struct shape { long id; struct point *points; long spare[4]; };
SITE void stored_in_a_member(struct shape *shape) {
    shape->points = malloc(seven * sizeof(struct point));
    use(shape);
}

SITE struct shape *returned(void) { return memset(xcalloc(1, sizeof(struct shape)), 0, seven); }

// type: struct cell[] | 20 | 0 | 140
struct cell { int values[5]; } *g_cells;
SITE void stored_in_a_global(void) { g_cells = malloc(seven * sizeof *g_cells); }

// type: struct message | 16 | 8 | 23
struct message { struct message *next; long length; char text[]; };
SITE void flexible(void) {
    struct message *message = malloc(sizeof *message + seven);
    use(message);
    use(message);
}

// type: bytes | 1 | 0 | 777
SITE void characters(void) {
    char *text = malloc(111 * seven);
    use(text);
    use(text);
}

// type: C string | 1 | 0 | 6
const char *volatile greeting = "hello";
SITE void duplicate(void) { sink = strdup(greeting); }

// A pool's slab is no array of what was first carved from it.
// never: carved
struct carved { long a, b; };
SITE void *from_pool(size_t size) {
    sink = malloc(4096);
    return (char *)sink + size;
}
SITE void pooled(void) {
    struct carved *carved = from_pool(sizeof *carved);
    use(carved);
    use(carved);
}

// never: misfit
struct misfit { long a[5]; };
SITE void wrong_size(void) {
    struct misfit *misfit = malloc(sizeof *misfit + seven);
    use(misfit);
    use(misfit);
}

// A function that returns one type may allocate as many bytes for something else.
// never: owner
struct owner { long a[11]; } g_owner;
SITE struct owner *allocates_another(void) {
    struct owner *owner = &g_owner;
    use(malloc(sizeof *owner));
    return owner;
}

int main(void) {
    declared_on_the_line();
    declared_earlier();
    stored_in_a_member(returned());
    stored_in_a_global();
    flexible();
    characters();
    duplicate();
    pooled();
    wrong_size();
    use(allocates_another());
}
