#pragma once

#include "devices/cuda/schedule.h"
#include "ops/elementwise.h"
#include "ops/layout.h"

// Everything that is one pass over a shape: maps, reductions, copies and random numbers.

namespace mpsnn::cuda {

/// Element i of a loop's shape lies at `offset + dot(i, strides)` in the array.
struct Access {
  Array array;
  Shape strides;
  int64_t offset = 0;
  /// If set, it stands for every element, and there is no array.
  std::optional<float> number = {};

  /// All of an array, broadcast to `shape`.
  static Access of(const Array& array, const Shape& shape);
  static Access of(const Array& array, const View& view) { return {array, view.strides, view.offset}; }
  static Access of(float number, const Shape& shape) { return {{}, Shape::filled(shape.rank(), 0), 0, number}; }
};

/// Source text that defines the register `r<i>` of each instruction, from those of the operands.
std::string statements_of(const Elementwise& op, size_t operands);

void add_elementwise(Schedule& schedule, const Elementwise& op, const std::vector<Access>& operands,
                     const std::vector<Access>& results);
void add_copy(Schedule& schedule, const Shape& shape, const Access& from, const Access& to);
/// Between arrays of one shape, in any formats.
void add_copy(Schedule& schedule, const Array& from, const Array& to);
/// Sums away the axes along which `to` has size 1.
void add_sum(Schedule& schedule, const Array& from, const Array& to);
void add_moments(Schedule& schedule, const Array& source, const Array& mean, const Array& variance);
void add_random(Schedule& schedule, const Random& op, const Array& counter, const Array& result);

}  // namespace mpsnn::cuda
