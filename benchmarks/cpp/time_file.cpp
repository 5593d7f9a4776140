// Runs a model file on the CPU for a moment each time a line comes in, and prints the median seconds of a call.

#include <mpsnn/mpsnn.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <random>

int main(int count, char** arguments) try {
  if (count != 6) throw std::invalid_argument("usage: time_file MODEL IMAGES HEIGHT WIDTH CHANNELS");
  const mpsnn::Graph graph = mpsnn::load(arguments[1], {.device = "cpu"});
  mpsnn::Shape shape;
  for (const char* size : std::span(arguments + 2, 4)) shape.push_back(std::stol(size));
  const mpsnn::Tensor batch = mpsnn::Tensor::empty(shape);
  std::ranges::generate(batch.floats(), std::bind(std::normal_distribution<float>(), std::mt19937()));

  using Clock = std::chrono::steady_clock;
  for (std::string line; std::getline(std::cin, line);) {
    graph(batch);
    std::vector<std::chrono::duration<double>> times;
    for (const auto end = Clock::now() + std::chrono::milliseconds(150); times.empty() || Clock::now() < end;) {
      const auto start = Clock::now();
      graph(batch);
      times.push_back(Clock::now() - start);
    }
    std::ranges::sort(times);
    std::cout << times[times.size() / 2].count() << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
