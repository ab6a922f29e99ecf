// Allocates through library code of each kind that is folded away, on two threads.
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#define SITE __attribute__((noipa))
void *volatile sink;

extern "C" SITE void *xmalloc(size_t size) { return sink = malloc(size); }

namespace mail {
struct Letter { std::string body; };

struct Office {
    SITE static void wrapped(int) { sink = xmalloc(1001); }
    SITE static void copied(const Letter &letter) {
        Letter copy = letter;
        sink = &copy;
    }
};
}

namespace {
SITE void duplicated(const char *text) { sink = strdup(text); }
}

int main() {
    mail::Letter letter{std::string(2001, 'x')};
    mail::Office::copied(letter);
    duplicated(letter.body.c_str() + 1);
    std::thread(mail::Office::wrapped, 0).join();
}
