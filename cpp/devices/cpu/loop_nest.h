#pragma once

#include <vector>

#include "mpsnn/shape.h"

namespace mpsnn::cpu {

/// Loops over one shape that walk several arrays together, with the fewest axes and at least two.
struct LoopNest {
  Shape shape;
  /// For each array, its step along each axis.
  std::vector<Shape> strides;

  LoopNest(const Shape& full, const std::vector<Shape>& full_strides) : strides(full_strides.size()) {
    for (int axis = 0; axis < full.rank(); ++axis) {
      if (full[axis] == 1) continue;
      bool continues = shape.rank() > 0;
      for (size_t array = 0; continues && array < strides.size(); ++array) {
        continues = strides[array][-1] == full_strides[array][axis] * full[axis];
      }
      if (continues) shape[-1] *= full[axis];
      if (!continues) shape.push_back(full[axis]);
      for (size_t array = 0; array < strides.size(); ++array) {
        if (!continues) strides[array].push_back(0);
        strides[array][-1] = full_strides[array][axis];
      }
    }
    while (shape.rank() < 2) {
      shape = shape.rank() == 0 ? Shape{1} : Shape{1, shape[0]};
      for (Shape& steps : strides) steps = steps.rank() == 0 ? Shape{1} : Shape{0, steps[0]};
    }
  }

  int64_t rows() const { return shape[-2]; }
  int64_t columns() const { return shape[-1]; }

  void swap_axes(int first, int second) {
    std::swap(shape[first], shape[second]);
    for (Shape& steps : strides) std::swap(steps[first], steps[second]);
  }
};

/// The position of element `index` of a row-major grid.
inline Shape position_in(const Shape& grid, int64_t index) {
  Shape position = grid;
  for (int axis = grid.rank(); axis-- > 0; index /= grid[axis]) position[axis] = index % grid[axis];
  return position;
}

inline int64_t dot(const Shape& position, const Shape& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < position.rank(); ++axis) offset += position[axis] * strides[axis];
  return offset;
}

}  // namespace mpsnn::cpu
