// Has the one trouble with memory that its argument names. Each is in a function or a variable of its own.
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct Entry { Entry *next; char text[4088]; };
struct Counted { int value; ~Counted() { value = -1; } };
Entry *g_hoard;
void *volatile g_passing;

APART static void hoard(int entries, int microseconds_each = 0) {
    for (int i = 0; i < entries; i++) {
        g_hoard = new Entry{g_hoard, {1}};
        if (microseconds_each)
            usleep(microseconds_each);
    }
}

APART static void shut_down() {
    while (Entry *entry = g_hoard) {
        g_hoard = entry->next;
        delete entry;
    }
}

APART static void lose_numbers() {
    int *numbers = new int[666];
    g_passing = numbers;
}

APART static void lose_counted() {
    Counted *counted = new Counted[777];
    g_passing = counted;
}

APART static void map_region() {
    size_t bytes = 24 << 20;
    memset(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, bytes);
    usleep(300000);
}

APART static void churn() {
    for (int i = 0; i < 3000000; i++) {
        g_passing = malloc(32);
        free(g_passing);
    }
}

APART static void lose_late() {
    for (int i = 0; i < 5; i++)
        g_passing = malloc(40);
}

struct Link { virtual ~Link() {} Link *next; };
template <int WORDS> struct Sized : Link { long words[WORDS]; };
Link *g_chain;

// Three types take turns.
APART static void chain(int links) {
    for (int i = 0; i < links; i++) {
        int choice = i % 3;
        Link *link = choice == 0 ? (Link *)new Sized<1> : choice == 1 ? (Link *)new Sized<5> : new Sized<9>;
        link->next = g_chain;
        g_chain = link;
    }
}

enum { CACHE_SLOTS = 4000 };
void *g_cache[CACHE_SLOTS];

// A full cache replaces its entries four times as fast as the hoard grows. It echoes a letter once it is full.
APART static void turn_over() {
    for (void *&entry : g_cache)
        entry = calloc(1, 8000);
    char letter;
    if (read(0, &letter, 1) != 1 || write(1, &letter, 1) != 1)
        return;
    for (int i = 0;; i++) {
        free(g_cache[i % CACHE_SLOTS]);
        g_cache[i % CACHE_SLOTS] = calloc(1, 8000);
        hoard(i % 2);
        usleep(3000);
    }
}

int main(int, char **argv) {
    std::string trouble = argv[1];
    if (trouble == "leak") {
        lose_numbers();
    } else if (trouble == "counted") {
        lose_counted();
    } else if (trouble == "hoard") {
        hoard(1000);
    } else if (trouble == "abort") {
        hoard(10000);
        abort();
    } else if (trouble == "killed") {
        hoard(10000);
        sleep(2);
        raise(SIGKILL);
    } else if (trouble == "spike") {
        hoard(10000);
        shut_down();
    } else if (trouble == "mapping") {
        map_region();
    } else if (trouble == "churn") {
        churn();
    } else if (trouble == "late") {
        churn();
        lose_late();
    } else if (trouble == "chain") {
        chain(50000);
    } else if (trouble == "batch") {
        hoard(1000, 2100);
    } else if (trouble == "turnover") {
        turn_over();
    } else if (trouble == "prefork") {
        // Only the worker has memory, and only the worker leaks.
        if (fork() == 0) {
            hoard(1000);
            lose_late();
            for (char letter; read(0, &letter, 1) == 1 && write(1, &letter, 1) == 1;) {}
        }
        wait(nullptr);
    } else if (trouble == "service") {
        // It grows at each letter, which it echoes, and shuts down at the end of its input.
        for (char letter; read(0, &letter, 1) == 1 && (hoard(1000), write(1, &letter, 1) == 1);) {}
        shut_down();
    }
    g_passing = nullptr;
}
