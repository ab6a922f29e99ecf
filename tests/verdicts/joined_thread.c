// A thread that has been joined holds nothing, though glibc keeps its descriptor and stack for reuse.
// record: --leak-check
// lost: 12000 12000
#include <pthread.h>
#include <stdlib.h>

static void *job(void *forgotten_request) {
    (void)forgotten_request;
    return malloc(7000);
}

__attribute__((noipa)) static void run_job(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, job, malloc(5000));
    pthread_join(thread, NULL);
}

__attribute__((noipa)) static void scrub_stack(void) {
    volatile char pad[32768];
    for (size_t i = 0; i < sizeof pad; i++)
        pad[i] = 0;
}

int main(void) {
    run_job();
    scrub_stack();
}
