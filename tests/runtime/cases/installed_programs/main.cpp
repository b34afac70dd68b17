#include <condition_variable>
#include <future>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

struct alignas(128) Padded {
  long value;
};

int main() {
  std::mutex mutex;
  std::map<std::string, std::unique_ptr<Padded>> shared;
  std::vector<std::future<void>> tasks;
  for (int task = 0; task < 8; task++)
    tasks.push_back(std::async(std::launch::async, [&, task] {
      thread_local std::string name(100, 'x');
      for (long n = 0; n < 200; n++) {
        std::lock_guard guard(mutex);
        shared[name + std::to_string(n)] = std::make_unique<Padded>(Padded{n});
      }
      throw std::runtime_error(std::to_string(task));
    }));
  for (auto &task : tasks)
    try {
      task.get();
    } catch (const std::exception &error) {
      std::cout << error.what() << '\n';
    }
  std::cout << shared.size() << '\n';
}
