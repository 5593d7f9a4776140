#pragma once

#include <doctest/doctest.h>
#include <mpsnn/mpsnn.h>

#include <cmath>
#include <numeric>

#include "core/integers.h"

namespace mpsnn::test {

using Floats = std::vector<float>;

inline Floats floats(const Tensor& tensor) { return {tensor.floats().begin(), tensor.floats().end()}; }

inline Tensor ramp(const Shape& shape, float first = 0) {
  const Tensor tensor = Tensor::empty(shape);
  std::iota(tensor.floats().begin(), tensor.floats().end(), first);
  return tensor;
}

/// From -1 to 1.
inline Tensor noise(const Shape& shape, uint64_t seed = 0) {
  const Tensor tensor = Tensor::empty(shape);
  uint64_t index = 0;
  for (float& value : tensor.floats()) value = 2 * uniform(seed, index++) - 1;
  return tensor;
}

/// In the L2 norm.
inline double relative_error(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.shape() == expected.shape());
  double error = 0, size = 0;
  for (size_t index = 0; index < got.floats().size(); ++index) {
    error += std::pow(got.floats()[index] - expected.floats()[index], 2);
    size += std::pow(expected.floats()[index], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace mpsnn::test
