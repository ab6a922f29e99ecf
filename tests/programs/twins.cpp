// Two types of one layout, whose allocators' code gcc merges at link time.
#include <vector>

struct Apple { long a[3]; };
struct Pear { long a[3]; };
void *volatile sink;
volatile int three = 3, five = 5;

int main() {
    std::vector<Apple> apples;
    apples.reserve(three);
    sink = &apples;
    std::vector<Pear> pears(five);
    sink = &pears;
}
