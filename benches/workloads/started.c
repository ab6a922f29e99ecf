// Prints the time of day at which it reached main, in nanoseconds.
//
// With -DLIKE_AN_ALLOCATOR it imports what an allocator would, but has none.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef LIKE_AN_ALLOCATOR
void *imports[] = {madvise, pthread_key_create, sbrk};
#endif

int main(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    printf("%ld%09ld\n", now.tv_sec, now.tv_nsec);
    void *volatile block = malloc(1);
    free(block);
}
