// Each way in which C++ code says what a block is. The comments read as in kinds_c.c, and a star
// stands for a figure that depends on the library.
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#define SITE __attribute__((noinline))
void *volatile sink;
volatile int seven = 7;
SITE void use(void *block) { sink = block; }

namespace shop {
struct Row { long id; char *name; long spare[7]; };
struct Item { long id[3]; };
}

// type: vector<shop::Row> | 72 | 8 | 504
// type: vector<std::string> | * | * | *
// type: std::string | 1 | 0 | *
// type: deque<shop::Item> | 24 | 0 | *
// never: deque<shop::Item*>
// type: list<shop::Item> node | 40 | 16 | 40
// type: map<long, shop::Row> node | 112 | 32 | 112
// type: set<int> node | * | 24 | *
// type: unordered_map<int, shop::Item> node | * | 8 | *
// type: hash table buckets | 8 | 8 | *
SITE void containers() {
    std::vector<shop::Row> rows(seven);
    std::vector<std::string> names;
    names.emplace_back(100 * seven, 'x');
    std::deque<shop::Item> queue(seven);
    std::list<shop::Item> list(1);
    std::map<long, shop::Row> map;
    map[seven];
    std::set<int> set{seven};
    std::unordered_map<int, shop::Item> table;
    table[int(seven)];
    for (void *each : std::initializer_list<void *>{&rows, &names, &queue, &list, &map, &set, &table})
        use(each);
}

// type: shared_ptr<Shared> | * | * | *
// type: Unique | 88 | 0 | 88
// type: double[] | 8 | 0 | 56
struct Shared { long a[10]; };
struct Unique { long a[11]; };
SITE void smart_pointers() {
    use(std::make_shared<Shared>().get());
    use(std::make_unique<Unique>().get());
    use(std::make_unique<double[]>(seven).get());
}

// A pointer to a base says neither "Base" nor "Base[]", whatever the sizes are.
// type: Twice | 32 | 8 | 32
// type: Same | 16 | 8 | 16
// never: Base
struct Base { long a = 1; virtual ~Base() {} };
struct Twice : Base { long b = 2, c = 3; };
struct Same : Base { SITE Same() { use(this); } };
SITE void derived() {
    Base *twice = new Twice;
    Base *same = new Same;
    use(twice);
    use(same);
}

// type: Called | 104 | 0 | 104
// type: Inlined | 120 | 8 | 120
struct Called { long a[13]; SITE Called(int) { use(this); } };
struct Inlined { void *a; long b[14]; Inlined() : a(sink) {} };
SITE void constructed() {
    use(new Called(seven));
    use(new Inlined);
}

// type: Counted[] | 12 | 0 | 92
// type: float[] | 4 | 0 | 28
struct Counted { int a[3]; Counted() { use(this); } ~Counted() { use(this); } };
SITE void arrays() {
    use(new Counted[seven]);
    float *weights = new float[size_t(seven)];
    use(weights);
    use(weights);
}

int main() {
    containers();
    smart_pointers();
    derived();
    constructed();
    arrays();
}
