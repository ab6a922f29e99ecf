// 100,000 pairs of shared_ptr hold each other: 32 + 136 bytes asked for, 40 + 136 usable.
// record: --leak-check --sample 64k
// lost: 16700000 17600000
#include <memory>

struct Connection;
struct Session { std::shared_ptr<Connection> connection; };
struct Connection { std::shared_ptr<Session> session; char buffer[100]; };

int main() {
    for (int i = 0; i < 100000; i++) {
        auto session = std::make_shared<Session>();
        session->connection = std::make_shared<Connection>();
        session->connection->session = session;
    }
}
