// Prints the time for each call of `handle`, which it makes as often as its argument says.
#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "clock.h"

struct User { int id = 7; };

struct Request {
    int id = 1;
    std::string path = "/api/v2/customers/12345/orders", body = std::string(4096, 'a');
    const char *raw = path.c_str();
    std::vector<int> items = std::vector<int>(1000, 1);
    std::map<int, int> headers = {{1, 2}};
    std::unique_ptr<User> user = std::make_unique<User>();
};

__attribute__((noipa)) void handle(const Request &request) {}

int main(int, char **arguments)
{
    Request request;
    long calls = atol(arguments[1]);
    double start = nanoseconds();
    for (long call = 0; call < calls; call++)
        handle(request);
    printf("nanoseconds: %f\n", (nanoseconds() - start) / calls);
}
