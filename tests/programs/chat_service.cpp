// A threaded service with a large cache that stays the same size, and listeners that are never removed.
// The cache's loader and the listeners allocate at one line. It asks for a scan after each of two rounds.
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "memrec.h"

__attribute__((noinline)) std::string load(long key) { return std::string(2000 + key % 7 * 100, 'x'); }

class Cache {
    struct Entry { long key; std::string value; };
    std::mutex lock;
    std::list<Entry> order;
    std::unordered_map<long, std::list<Entry>::iterator> index;

public:
    void touch(long key) {
        std::lock_guard<std::mutex> held(lock);
        order.push_front({key, load(key)});
        index[key] = order.begin();
        if (order.size() > 4000) {
            index.erase(order.back().key);
            order.pop_back();
        }
    }
};

struct Listener {
    virtual ~Listener() = default;
    virtual void hear(const std::string &event) = 0;
};

struct Connection : Listener {
    std::string greeting;
    std::vector<std::string> outbox;
    void hear(const std::string &event) override { outbox.push_back(event); }
};

struct EventBus {
    std::mutex lock;
    std::vector<std::shared_ptr<Listener>> listeners;
};

struct Server {
    Cache cache;
    std::unique_ptr<EventBus> bus = std::make_unique<EventBus>();

    void serve(long request) {
        cache.touch(request);
        if (request % 10) return;
        auto connection = std::make_shared<Connection>();
        connection->greeting = load(request);
        connection->hear("welcome to a room with a long name");
        std::lock_guard<std::mutex> held(bus->lock);
        bus->listeners.push_back(connection);
    }
};

int main() {
    Server server;
    for (long round = 0; round < 2; round++) {
        std::vector<std::thread> workers;
        for (long worker = 0; worker < 4; worker++) {
            workers.emplace_back([&server, first = (4 * round + worker) * 2000] {
                for (long request = first; request < first + 2000; request++) server.serve(request);
            });
        }
        for (auto &worker : workers) worker.join();
        if (memrec_scan()) return 1;
    }
    std::_Exit(0);
}
