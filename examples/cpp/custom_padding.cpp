// Builds a graph with a custom padding policy, and runs it on the program's own memory.

#include <iostream>

#include "shift.h"

int main() {
  const mpsnn::ImageNode image("image");
  const mpsnn::PoolingMaxNode pooled(image, 2, {.stride = 1, .padding = Shift(1)});
  const mpsnn::Graph graph(pooled * 10 + 1);

  const float pixels[3][3] = {{-9, -8, -7}, {-6, -5, -4}, {-3, -2, -1}};
  float result[3][3];
  const mpsnn::Shape shape{1, 3, 3, 1};
  graph.run({{mpsnn::Tensor::borrow(pixels, shape)}}, {{mpsnn::Tensor::borrow(result, shape)}});

  for (const auto& row : result) std::cout << row[0] << ' ' << row[1] << ' ' << row[2] << '\n';
}
