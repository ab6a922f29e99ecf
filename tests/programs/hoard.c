// Keeps three million blocks of 8 bytes, which cost a recorder more than they cost the program.
#include <stdio.h>
#include <stdlib.h>

static void *volatile sink;

int main(void) {
    for (int i = 0; i < 3000000; i++)
        if (!(sink = malloc(8)))
            return 1;
    puts("done");
}
