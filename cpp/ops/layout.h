#pragma once

#include <string>

#include "mpsnn/padding.h"
#include "ops/value.h"

namespace mpsnn {

/// The same elements, in the same order and format, under another shape.
struct Reshape {
  Shape shape;

  std::string describe() const { return "reshape"; }
  Shape infer(Shapes operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Reshape&) const = default;
};

/// Part of a dense array: element i of `shape` lies at `offset + dot(i, strides)`.
struct View {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  /// All of an array of this shape.
  static View of(const Shape& shape) { return {shape, shape.strides()}; }
  View sliced(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  View reversed(int axis) const { return sliced(axis, shape[axis] - 1, shape[axis], -1); }
  /// Axis i of the result is axis `order[i]` of this view.
  View transposed(const Shape& order) const;
  /// The same elements with the fewest axes, and at least one.
  View coalesced() const;

  bool operator==(const View&) const = default;
};

/// Copies a view of the operand: a slice, a transposition or a broadcast.
struct Gather {
  View view;

  std::string describe() const { return "gather"; }
  Shape infer(Shapes) const { return view.shape; }
  Value gradient(const Backward& backward) const;
  bool operator==(const Gather&) const = default;
};

/// An array of `shape` that holds the operand in `view`, and `fill` elsewhere.
struct Scatter {
  View view;
  Shape shape;
  float fill = 0;

  std::string describe() const { return "scatter"; }
  Shape infer(Shapes) const { return shape; }
  Value gradient(const Backward& backward) const;
  bool operator==(const Scatter&) const = default;
};

/// Joins arrays along one axis. Each takes up a multiple of `alignment` places, and the gaps hold zeros.
struct Concatenation {
  int axis;
  int64_t alignment = 1;

  /// The places that an operand takes up.
  int64_t room_for(const Shape& operand) const;

  std::string describe() const { return "concatenation"; }
  Shape infer(Shapes operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Concatenation&) const = default;
};

/// Adds a border along each axis. `fill` is the value of EdgeMode::constant.
struct Pad {
  Shape before, after;
  EdgeMode mode = EdgeMode::constant;
  float fill = 0;

  std::string describe() const { return "pad"; }
  Shape infer(Shapes operands) const;
  Value decompose(Values operands) const;
  bool operator==(const Pad&) const = default;
};

// Each of these adds the cheapest step that will do, or none.
Value reshape(Value x, const Shape& shape);
Value gather(Value x, const View& view);
Value slice(Value x, int axis, int64_t start, int64_t count);
Value transpose(Value x, const Shape& order);
Value broadcast_to(Value x, const Shape& shape);
/// A negative border crops.
Value pad(Value x, Pad border);

// Move square blocks of pixels into the channels and back. With `position_first`, the place within a block varies
// more slowly along the channels than the original channel does.
Value space_to_depth(Value image, int64_t block, bool position_first);
Value depth_to_space(Value image, int64_t block, bool position_first);

/// A view of a float32 tensor on the host, as a dense tensor. It shares the elements if they keep their order.
Tensor gather(const Tensor& tensor, const View& view);

}  // namespace mpsnn
