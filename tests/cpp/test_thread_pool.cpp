// It needs nothing of the library but thread_pool.cpp, which keeps ThreadSanitizer's build small.

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "devices/cpu/thread_pool.h"
#include "on_threads.h"

namespace mpsnn::test {
namespace {

TEST_CASE("the pool runs each task once, for several callers at a time") {
  on_threads(3, [](int caller) {
    for (int64_t count = 0; count < 200; ++count) {
      const int threads = 2 + (caller + count) % 4;
      // Not atomic, so that a task that runs twice or late, or a thread number in double use, is also a data race.
      std::vector<int> runs(count), by_thread(threads);
      cpu::parallel_for(threads, count, [&](int64_t task, int thread) { ++runs[task], ++by_thread.at(thread); });
      CHECK(std::ranges::count(runs, 1) == count);
      CHECK(std::reduce(by_thread.begin(), by_thread.end()) == count);
    }
  });
}

}  // namespace
}  // namespace mpsnn::test
