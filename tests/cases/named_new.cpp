// Calls a shared tcmalloc by its own names, one of which throws.
// needs: libtcmalloc_minimal.so.4
// flags: -l:libtcmalloc_minimal.so.4
// exit: 0
// expect: work allocs=3 bytes=700 live=400
#include <cstdio>
#include <new>

extern "C" {
void *tc_malloc(size_t), *tc_new(size_t), *tc_memalign(size_t, size_t);
void tc_free(void *), tc_delete_sized(void *, size_t);
}

extern "C" __attribute__((noipa)) bool work() {
    tc_free(tc_malloc(100));
    tc_delete_sized(tc_new(200), 200);
    return tc_memalign(64, 400) != nullptr;
}

int main() {
    try {
        tc_new(~size_t{0} - 100);
    } catch (const std::bad_alloc &) {
        puts("caught");
    }
    return !work();
}
