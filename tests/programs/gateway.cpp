// A small service for the page's tests and its screenshot. It marks "warm" and "burst" as it runs.
//
// load_routes keeps 6,000 Route. serve opens 12,000 sessions with 1,024 bytes each, and never closes one.
// A burst queues 2,000 messages of 4,096 bytes, and drains them. Every 40th reply of 600 bytes is lost: 300.
// map_index maps 2 MiB. With `fork`, a child keeps 100 blocks of 5,000 bytes under compact.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "../../src/client/memrec.h"

#define NOINLINE __attribute__((noipa))

struct Route { char prefix[480]; long backend; };
struct Session { std::vector<char> history; };
struct Message { char body[4096]; };
struct Reply { char text[600]; };
struct Gateway {
    std::vector<std::unique_ptr<Route>> routes;
    std::map<long, Session> sessions;
    std::deque<std::unique_ptr<Message>> backlog;
};

Gateway *gateway;
void *volatile sink;

NOINLINE static void load_routes() {
    for (int i = 0; i < 6000; i++) {
        gateway->routes.push_back(std::make_unique<Route>());
        if (i % 100 == 0) usleep(1000);
    }
}

NOINLINE static void map_index() {
    sink = mmap(nullptr, 2 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

NOINLINE static void open_session(long id) {
    Session &session = gateway->sessions[id];
    session.history.resize(1024);
}

NOINLINE static void enqueue() { gateway->backlog.push_back(std::make_unique<Message>()); }

NOINLINE static size_t parse_headers(long id) {
    std::string headers(200 + id % 300, 'h');
    sink = headers.data();
    return headers.size();
}

NOINLINE static void send_reply(long id) {
    Reply *reply = new Reply();
    sink = reply;
    sink = nullptr;
    if (id % 40 == 0) return;
    delete reply;
}

NOINLINE static void handle_request(long id) {
    parse_headers(id);
    open_session(id);
    send_reply(id);
}

NOINLINE static void serve() {
    for (long id = 0; id < 12000; id++) {
        handle_request(id);
        if (id == 6000) memrec_mark("burst");
        if (id >= 6000 && id < 8000) enqueue();
        if (id >= 8500 && !gateway->backlog.empty()) gateway->backlog.pop_front();
        if (id % 40 == 0) usleep(1000);
    }
}

NOINLINE static void compact() {
    for (int i = 0; i < 100; i++) sink = std::malloc(5000);
}

NOINLINE static void scrub_stack() {
    volatile char pad[32768];
    for (auto &byte : pad) byte = 0;
}

int main(int argc, char **argv) {
    if (argc > 1 && std::strcmp(argv[1], "fork") == 0) {
        if (fork() == 0) compact(), _exit(0);
        wait(nullptr);
    }
    gateway = new Gateway();
    map_index();
    load_routes();
    memrec_mark("warm");
    serve();
    scrub_stack();
}
