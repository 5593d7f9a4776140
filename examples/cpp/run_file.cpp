// Runs the model that save_model.py wrote on a test pattern, and prints the class probabilities.

#include <cmath>
#include <iomanip>
#include <iostream>

#include "shift.h"

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("usage: run_file MODEL");
  const mpsnn::Graph graph = mpsnn::load(arguments[1], {.allowed_classes = {{"Shift", Shift::decode}}});

  const mpsnn::Tensor image = mpsnn::Tensor::empty({1, 24, 32, 3});
  double phase = 0;
  for (float& value : image.floats()) value = static_cast<float>(std::sin(phase++));

  const mpsnn::Tensor probabilities = graph(image);
  for (const float probability : probabilities.floats()) std::cout << std::setprecision(9) << probability << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
