#pragma once

#include <string>

#include "ops/resample.h"
#include "ops/value.h"
#include "ops/window.h"

namespace mpsnn {

/// The sum or the average of each window, which is separable.
Resample as_resample(const Window& window, bool average);

/// Reduces each window of each channel. A window with no pixel in it gives -infinity for max, otherwise zero.
struct Pooling {
  enum class Type { max, average, sum };
  Type type;
  Window window;

  std::string describe() const;
  Shape infer(Shapes operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Pooling&) const = default;
};

/// The square root of each window's sum of squares.
struct L2Pooling {
  Window window;

  std::string describe() const { return "l2_pooling"; }
  Shape infer(Shapes operands) const;
  Value decompose(Values operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const L2Pooling&) const = default;
};

/// Adds each result's gradient to the first maximum of its window. Operands: that gradient, the pool's source.
struct MaxPoolingGradient {
  Window window;

  std::string describe() const { return "max_pooling_gradient"; }
  Shape infer(Shapes operands) const { return operands[1]; }
  bool operator==(const MaxPoolingGradient&) const = default;
};

}  // namespace mpsnn
