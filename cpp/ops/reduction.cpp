#include <cmath>
#include <numeric>

#include "ops/builder.h"

namespace mpsnn {

Shape reduced(Shape shape, Axes axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes >> axis & 1) shape[axis] = 1;
  }
  return shape;
}

int64_t reduced_count(const Shape& shape, Axes axes) { return reduced(shape, ~axes).elements(); }

std::string_view name(Combine combine) {
  return combine == Combine::sum ? "sum" : combine == Combine::min ? "min" : "max";
}

Value Reduce::gradient(const Backward& backward) const {
  const Value x = backward.operands[0];
  if (combine == Combine::sum) return broadcast_to(backward.incoming, x.shape());
  // Ties share the gradient equally.
  const Value extreme = compare(x, Function::equal, backward.result);
  return where(extreme, backward.incoming / sum(extreme, axes));
}

Value Mean::decompose(Values operands) const {
  return sum(operands[0], axes) / static_cast<double>(reduced_count(operands[0].shape(), axes));
}

Value ArgumentOf::decompose(Values operands) const {
  const Value x = operands[0];
  const Value is_extreme =
      compare(x, Function::equal, reduce(extreme, x, 1u << axis)) + compare(x, Function::not_equal, x);
  return reduce(Combine::min, select(is_extreme, indices_along(x, axis), scalar(x, INFINITY)), 1u << axis);
}

Value Softmax::decompose(Values operands) const {
  const Axes axis = last_axis(operands[0].shape());
  const Value shifted = operands[0] - reduce(Combine::max, operands[0], axis);
  const Value powers = exp(shifted);
  return logarithm ? shifted - log(sum(powers, axis)) : powers / sum(powers, axis);
}

Value Softmax::gradient(const Backward& backward) const {
  const Value g = backward.incoming, y = backward.result;
  const Axes axis = last_axis(y.shape());
  return logarithm ? g - exp(y) * sum(g, axis) : y * (g - sum(g * y, axis));
}

Value reduce(Combine combine, Value x, Axes axes) {
  // Axes of size 1 are left out, so that equal reductions compare equal.
  const Shape shape = x.shape();
  Axes long_axes = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) long_axes |= Axes{shape[axis] != 1} << axis;
  return axes & long_axes ? add_step(Reduce{combine, axes & long_axes}, {x}) : x;
}

Value mean(Value x, Axes axes) { return reduced(x.shape(), axes) == x.shape() ? x : add_step(Mean{axes}, {x}); }

Value sum_to(Value x, const Shape& shape) {
  const int rank = x.shape().rank();
  Axes axes = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (rank - axis > shape.rank() || shape[axis - rank] == 1) axes |= 1u << axis;
  }
  return reshape(sum(x, axes), shape);
}

Value indices_along(Value like, int axis) {
  const Shape shape = like.shape();
  const Tensor indices = Tensor::empty(Shape::filled(shape.rank(), 1).with(axis, shape[axis]));
  std::iota(indices.floats().begin(), indices.floats().end(), int64_t{0});
  return like.builder->constant(indices);
}

}  // namespace mpsnn
