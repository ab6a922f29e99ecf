// An event loop's packed array still points into a table that is lost, as at the exit of nginx's workers.
// record: --leak-check
// lost: 24000 24000
#include <stdlib.h>

struct __attribute__((packed)) event { int kinds; void *data; };
volatile struct event events[4];

__attribute__((noipa)) static void serve(void) { events[0].data = (char *)malloc(24000) + 240; }

int main(void) { serve(); }
