// Under AddressSanitizer: leaks in a function that it suppresses, or with an argument, frees a block wrongly.
#include <cstdlib>

static char *volatile sink;

extern "C" const char *__lsan_default_suppressions() { return "leak:known_leak\n"; }

__attribute__((noipa)) static void known_leak() {
    sink = new char[100];
    sink = static_cast<char *>(malloc(20));
    sink = nullptr;
}

int main(int argc, char **) {
    known_leak();
    if (argc > 1)
        free(sink = new char);
}
