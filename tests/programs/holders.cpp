// Ways of holding a block that a scan might miss, and ways of losing one that it might forgive.
#include <atomic>
#include <cstdlib>
#include <dlfcn.h>
#include <iostream>
#include <malloc.h>
#include <memory>
#include <sys/mman.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) static

struct Ring {
    std::shared_ptr<Ring> next;
};

static char *volatile g_end, *volatile g_empty, *volatile g_passing;
static thread_local char *volatile t_buffer;
static std::atomic<int> ready;
static ucontext_t scheduler, coroutine;

SITE void hold_by_end() { g_end = (char *)calloc(1, 4000) + 4000; }
SITE void hold_empty() { g_empty = (char *)malloc(0); }

SITE void hold_read_only() {
    auto page = (void *volatile *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = calloc(1, 500);
    mprotect((void *)page, 4096, PROT_READ);
}

SITE void hold_inaccessible() {
    auto page = (void *volatile *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = calloc(1, 550);
    mprotect((void *)page, 4096, PROT_NONE);
}

SITE void hold_in_slack() {
    static void *volatile *volatile array;
    array = (void **)calloc(1, 17);
    array[malloc_usable_size((void *)array) / 8 - 1] = calloc(1, 560);
}

SITE void hold_in_vast_mapping() {
    auto area = (char *)mmap(nullptr, 64ul << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *(void *volatile *)(area + (50ul << 30)) = calloc(1, 600);
}

SITE void hold_in_coroutine() {
    void *volatile block = calloc(1, 700);
    swapcontext(&coroutine, &scheduler);
    free(block);
}

SITE void hold_in_other_tls() {
    t_buffer = (char *)calloc(1, 800);
    for (ready++;;)
        pause();
}

SITE void hold_while_busy() {
    void *volatile list = calloc(1, 900);
    for (ready++;;) {
        void *block = realloc(calloc(1, 32), 64);
        *(void *volatile *)block = list;
        list = nullptr;
        block = realloc(block, 3000);
        list = *(void *volatile *)block;
        free(block);
    }
}

SITE void lose_ring() {
    auto first = std::make_shared<Ring>();
    first->next = std::make_shared<Ring>();
    first->next->next = first;
}

SITE void lose_in_joined_thread() { t_buffer = (char *)calloc(1, 1100); }

// Its local stays behind where the frames of exit will be.
SITE void lose_just_before_exit() {
    char *volatile copies[64];
    copies[0] = (char *)calloc(1, 1208);
    for (auto &copy : copies)
        copy = copies[0];
}

int main() {
    std::cout << "libstdc++ keeps some blocks too" << std::endl;
    dlclose(dlopen("libresolv.so.2", RTLD_NOW));
    dlopen("libutil.so.1", RTLD_NOW);
    hold_by_end();
    hold_empty();
    hold_read_only();
    hold_inaccessible();
    hold_in_slack();
    hold_in_vast_mapping();
    getcontext(&coroutine);
    coroutine.uc_stack = {calloc(1, 65536), 0, 65536};
    makecontext(&coroutine, hold_in_coroutine, 0);
    swapcontext(&scheduler, &coroutine);
    std::thread(hold_in_other_tls).detach();
    std::thread(hold_while_busy).detach();
    while (ready < 2)
        usleep(1000);
    lose_ring();
    std::thread(lose_in_joined_thread).join();
    lose_just_before_exit();
}
