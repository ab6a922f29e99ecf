// Replaces operator new with one that hands out a static arena, and throws once that is used up. With
// -DWRAPPER it calls malloc instead. `before` and `after` each allocate 1,000 blocks of 100 bytes and keep none.
#include <cstdlib>
#include <new>

#define SITE __attribute__((noipa))

#ifdef WRAPPER
SITE void *operator new(std::size_t size) {
    if (void *block = std::malloc(size))
        return block;
    throw std::bad_alloc();
}
SITE void operator delete(void *block) noexcept { std::free(block); }
#else
alignas(16) static char arena[1 << 20];
static std::size_t used;

SITE void *operator new(std::size_t size) {
    if (size > sizeof arena - used)
        throw std::bad_alloc();
    used += (size + 15) & ~std::size_t(15);
    return arena + used - ((size + 15) & ~std::size_t(15));
}
SITE void operator delete(void *) noexcept {}
#endif
SITE void *operator new[](std::size_t size) { return operator new(size); }

static char *volatile passing;

static inline void churn() {
    for (int i = 0; i < 1000; i++)
        delete[] (passing = new char[100]);
}

SITE static void before() { churn(), passing = nullptr; }
SITE static void after() { churn(), passing = nullptr; }

int main(int argc, char **) {
    before();
    try {
        passing = new char[std::size_t(argc) << 60];
    } catch (const std::bad_alloc &) {
        return after(), 0;
    }
    return 1;
}
