// Frees 99 of every 100 blocks, which leaves all of their 48 MB resident, and stays a moment.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCKS = 4000, SIZE = 12000 };
static char *volatile blocks[BLOCKS];

int main(void) {
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = memset(malloc(SIZE), 1, SIZE);
    for (int i = 0; i < BLOCKS; i++)
        if (i % 100 != 99)
            free(blocks[i]);
    return usleep(300000);
}
