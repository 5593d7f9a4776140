#include "mpsnn/shape.h"

#include "core/text.h"

namespace mpsnn {

Shape Shape::filled(int rank, int64_t size) {
  Shape shape;
  while (shape.rank() < rank) shape.push_back(size);
  return shape;
}

void Shape::push_back(int64_t size) {
  if (rank_ == max_rank) fail("a shape has at most ", max_rank, " axes, got more");
  sizes_[rank_++] = size;
}

Shape Shape::with(int axis, int64_t size) const {
  Shape shape = *this;
  shape[axis] = size;
  return shape;
}

int64_t Shape::elements() const {
  // Sizes of zero are left out of the bound, so that the strides of an empty array cannot overflow either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : *this) {
    if (size < 0) fail("sizes cannot be negative, got ", *this);
    empty |= size == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) || product > max_elements) {
      fail("an array holds at most 2^48 elements, got the shape ", *this);
    }
  }
  return empty ? 0 : product;
}

Shape Shape::strides() const {
  Shape strides = filled(rank_, 1);
  for (int axis = rank_ - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * sizes_[axis];
  return strides;
}

std::ostream& operator<<(std::ostream& stream, const Pair& pair) { return stream << Shape{pair.height, pair.width}; }

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << '(' << join(shape) << (shape.rank() == 1 ? ",)" : ")");
}

}  // namespace mpsnn
