// Memory that is held through the standard library's containers, from every kind of root. All payloads
// come from one line, so only the pointers can tell them apart. It exits with all of it in place.
//
// Each line gives a path's end, the payload bytes that it retains, and perhaps a part of its type.
// holds: g_store > Store.by_id > Item.payload | 400000
// holds: Store.by_id | 400000 | map<long, Item>
// holds: Store.by_name > Item.payload | 440000
// holds: Store.by_name | 440000 | unordered_map<std::string, Item>
// holds: Store.recent > Item.payload | 480000
// holds: Store.queue > Item.payload | 520000
// holds: Store.stack > Item.payload | 560000
// holds: Store.owned > Item.payload | 600000
// holds: Store.plugins > Recorder.tape | 640000
// holds: Store.plugins > Mirror.copy | 680000
// holds: Store.callbacks > lambda in fill.captured | 720000
// holds: Store.maybe > Item.payload | 760000
// holds: Store.either | 800000
// holds: Store.inner > Inner.text | 840000 | std::string
// holds: g_store > (shared) | 880000 | Item
// holds: Store.lru > Item.payload | 920000
// holds: g_chain | 960000 | Link
// holds: t_scratch | 1000000 | vector<char>
// holds: main > main.local > Inner.text | 1040000
#include <cstdlib>
#include <deque>
#include <forward_list>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <unistd.h>
#include <unordered_map>
#include <variant>
#include <vector>

#define APART __attribute__((noinline))

using Payload = std::vector<char>;
APART Payload payload(size_t bytes) { return Payload(bytes); }

struct Item { long id; Payload payload; };
struct Inner { int flags; std::string text; };
struct Plugin { virtual ~Plugin() = default; };
struct Recorder : Plugin { Payload tape; };
struct Mirror : Plugin { long version; Payload copy; };
struct Link { char name[952]; Link *next; };

struct Store {
    std::map<long, Item> by_id;
    std::unordered_map<std::string, Item> by_name;
    std::list<Item> recent;
    std::deque<Item> queue;
    std::forward_list<Item> stack;
    std::vector<std::unique_ptr<Item>> owned;
    std::vector<std::shared_ptr<Plugin>> plugins;
    std::vector<std::function<size_t()>> callbacks;
    std::optional<Item> maybe;
    std::variant<int, Payload> either;
    Inner inner;
    std::vector<std::shared_ptr<Item>> left, right;
    std::list<Item> lru;
    std::unordered_map<long, std::list<Item>::iterator> lru_index;
};

Store *g_store;
Link *g_chain;
thread_local Payload t_scratch;

APART void fill(Store &store) {
    for (long i = 0; i < 40; i++) {
        store.by_id[i] = {i, payload(10000)};
        store.by_name[std::to_string(i)] = {i, payload(11000)};
        store.recent.push_back({i, payload(12000)});
        store.queue.push_back({i, payload(13000)});
        store.stack.push_front({i, payload(14000)});
        store.owned.push_back(std::make_unique<Item>(Item{i, payload(15000)}));
        auto recorder = std::make_shared<Recorder>();
        recorder->tape = payload(16000);
        store.plugins.push_back(recorder);
        auto mirror = new Mirror;
        mirror->copy = payload(17000);
        store.plugins.emplace_back(mirror);
        store.callbacks.push_back([captured = payload(18000)] { return captured.size(); });
        store.left.push_back(std::make_shared<Item>(Item{i, payload(22000)}));
        store.right.push_back(store.left.back());
        store.lru.push_front({i, payload(23000)});
        store.lru_index[i] = store.lru.begin();
    }
    store.maybe = Item{1, payload(760000)};
    store.either = payload(800000);
    store.inner.text.assign(840000, 'x');
    for (int i = 0; i < 1000; i++) g_chain = new Link{{}, g_chain};
}

int main() {
    g_store = new Store;
    fill(*g_store);
    int ready[2];
    if (pipe(ready)) return 1;
    std::thread([&] {
        t_scratch = payload(1000000);
        if (write(ready[1], "", 1) == 1) pause();
    }).detach();
    Inner local{1, std::string(1040000, 'x')};
    asm volatile("" : : "r"(&local) : "memory");
    if (read(ready[0], &local.flags, 1) == 1) std::exit(0);
    return local.text.size();
}
