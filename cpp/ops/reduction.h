#pragma once

#include <string>
#include <vector>

#include "core/integers.h"
#include "ops/value.h"

namespace mpsnn {

/// A set of axes, one bit each.
using Axes = unsigned;
inline constexpr Axes batch_axis = 1, row_axis = 2, column_axis = 4, channel_axis = 8;
inline constexpr Axes pixel_axes = row_axis | column_axis, all_axes = ~0u;
inline Axes last_axis(const Shape& shape) { return 1u << (shape.rank() - 1); }
/// `shape` with size 1 along `axes`.
Shape reduced(Shape shape, Axes axes);
/// How many elements each result of a reduction covers.
int64_t reduced_count(const Shape& shape, Axes axes);

enum class Combine { sum, min, max };
std::string_view name(Combine combine);

/// Reduces some axes to size 1. Min and max pass NaN on.
struct Reduce {
  Combine combine;
  Axes axes;

  std::string describe() const { return std::string(name(combine)); }
  Shape infer(Shapes operands) const { return reduced(operands[0], axes); }
  Value gradient(const Backward& backward) const;
  bool operator==(const Reduce&) const = default;
};

struct Mean {
  Axes axes;

  std::string describe() const { return "mean"; }
  Shape infer(Shapes operands) const { return reduced(operands[0], axes); }
  Value decompose(Values operands) const;
  bool operator==(const Mean&) const = default;
};

/// The position of the first minimum or maximum along one axis. NaN counts as the extreme, as in NumPy.
struct ArgumentOf {
  Combine extreme;
  int axis;

  std::string describe() const { return extreme == Combine::min ? "argument_min" : "argument_max"; }
  Shape infer(Shapes operands) const { return operands[0].with(axis, 1); }
  Value decompose(Values operands) const;
  bool is_differentiable(size_t) const { return false; }
  bool operator==(const ArgumentOf&) const = default;
};

/// The mean and the biased variance along the middle axis of a rank-3 array, in one pass: two results.
struct Moments {
  std::string describe() const { return "moments"; }
  std::vector<Shape> infer(Shapes operands) const { return {2, operands[0].with(1, 1)}; }
  bool operator==(const Moments&) const = default;
};

/// Softmax along the last axis, or its logarithm.
struct Softmax {
  bool logarithm = false;

  std::string describe() const { return logarithm ? "log_softmax" : "softmax"; }
  Shape infer(Shapes operands) const { return operands[0]; }
  Value decompose(Values operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Softmax&) const = default;
};

/// Adds no step if the axes already have size 1.
Value reduce(Combine combine, Value x, Axes axes);
inline Value sum(Value x, Axes axes) { return reduce(Combine::sum, x, axes); }
Value mean(Value x, Axes axes);
/// Undoes a broadcast from `shape`, by summing.
Value sum_to(Value x, const Shape& shape);
/// The constant 0, 1, 2... along one axis of `like`, shaped to broadcast against it.
Value indices_along(Value like, int axis);

}  // namespace mpsnn
