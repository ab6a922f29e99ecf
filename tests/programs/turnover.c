// Has a cache of 20 MB. For each letter it replaces all of it, and for a `g` it also gains 5 MB.
#include <stdlib.h>
#include <unistd.h>

enum { CACHED = 20000 };
static void *volatile cache[CACHED], *volatile gained;

int main(void) {
    for (char letter; read(0, &letter, 1) == 1 && letter;) {
        for (int i = 0; i < CACHED; i++) {
            free(cache[i]);
            cache[i] = malloc(1000);
        }
        if (letter == 'g')
            gained = malloc(5000000);
        if (write(1, &letter, 1) != 1)
            return 1;
    }
}
