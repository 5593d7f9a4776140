#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace mpsnn::test {

inline void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace mpsnn::test
