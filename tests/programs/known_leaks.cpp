// Three leaks, of 100, 20 and 3 bytes. The macros give it a set-up for LeakSanitizer.
#include <cstdlib>

#ifdef SUPPRESS
const char *patterns = "# known\n" SUPPRESS "\n";
extern "C" const char *__lsan_default_suppressions() { return patterns; }
#endif
#ifdef TURNED_OFF
extern "C" int __lsan_is_turned_off() { return TURNED_OFF; }
#endif

static void *volatile sink;

struct Cache {
    __attribute__((noinline)) void fill(int) { sink = malloc(100); }
    __attribute__((noinline)) void fill(const char *) { sink = calloc(1, 20); }
    __attribute__((noinline)) void grow() { sink = new char[3]; }
};

int main(int count, char **words) {
    Cache().fill(count);
    Cache().fill(*words);
    Cache().grow();
    sink = nullptr;
}
