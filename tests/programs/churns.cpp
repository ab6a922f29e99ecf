// Ways of keeping the allocator busy.
#include <cstdlib>
#include <vector>

#define NOINLINE __attribute__((noipa))
static void *volatile sink;

// 5 buffers, each grown 199 times.
NOINLINE void append_bytes() {
    for (int i = 0; i < 5; i++) {
        void *bytes = nullptr;
        for (int n = 1; n <= 200; n++)
            sink = bytes = realloc(bytes, n * 1600);
        free(bytes);
    }
}

// 20 vectors, each doubled 10 times.
NOINLINE void fill_vectors() {
    for (int i = 0; i < 20; i++) {
        std::vector<long> numbers;
        for (long n = 0; n < 1024; n++)
            numbers.push_back(n);
        sink = numbers.data();
    }
}

// Half of these are larger than the one before, and none is grown.
NOINLINE void vary_sizes() {
    for (int i = 0; i < 500; i++)
        free(sink = malloc(1000 + rand() % 3000));
}

// The most calls and the fewest bytes. Nine in ten are freed at once.
NOINLINE void many_tiny() {
    for (int i = 0; i < 3000; i++) {
        sink = malloc(8);
        if (i % 10)
            free(sink);
    }
}

int main() {
    append_bytes();
    fill_vectors();
    vary_sizes();
    many_tiny();
}
