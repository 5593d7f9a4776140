#include <cmath>
#include <numbers>

#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {
namespace {

Value between(Value gradient, Value x, float least, float most) {
  return map({Function::mask, least, most}, gradient, x);
}

/// The derivative of a Map times the incoming gradient, before the sum over broadcast axes.
/// At a kink it takes the value that PyTorch takes.
Value chain_rule(const Formula& formula, const Backward& backward) {
  using enum Function;
  const auto [function, a, b, c] = formula;
  const Value g = backward.incoming, result = backward.result, x = backward.operands[0];
  const Value y = backward.operands.size() > 1 ? backward.operands[1] : Value{};
  const bool of_x = backward.operand == 0;
  const auto positive = [&](Value v) { return compare(v, greater, 0); };
  // Rules read the result where they can, so that the source need not be kept for them.
  const auto rectified = [&](float most) {
    if (a == 0) return between(g, result, 0, most);
    const Value leaked = mpsnn::select(positive(a > 0 ? result : x), g, g * a);
    return std::isinf(most) ? leaked : between(leaked, result, -INFINITY, most);
  };

  switch (function) {
    case identity:
    case round_to_format:
    case add: return g;
    case relu: return rectified(INFINITY);
    case relun: return rectified(b);
    case linear: return g * a;
    case sigmoid: return g * (result * (1 - result));
    case hard_sigmoid: return between(g * a, result, 0, 1);
    case tanh: {
      const Value unit = a == 1 ? result : map({tanh, 1, b}, x);
      return g * mpsnn::linear(unit * unit, -a * b, a * b);
    }
    case absolute: return g * sign(x);
    case soft_plus: return g * (mpsnn::sigmoid(x * b) * (a * b));
    case soft_sign: return g / pow(abs(x) + 1, 2);
    case elu: return mpsnn::select(positive(x), g, g * (result + a));
    case prelu: return of_x ? mpsnn::select(positive(x), g, g * y) : g * mpsnn::clamp(x, -INFINITY, 0);
    case power: return c == 0 ? g * 0 : g * (map({power, a, b, c - 1}, x) * (a * c));
    case exponential: return g * (result * (a * std::log(c)));
    case logarithm: return g * (a / std::log(c)) / mpsnn::linear(x, a, b);
    case gelu: {
      const Value below = mpsnn::linear(map({erf}, x * (1 / std::numbers::sqrt2)), 0.5, 0.5);
      const Value density = mpsnn::exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
      return g * mpsnn::multiply_add(x, density, below);
    }
    case silu: return map({silu_gradient}, g, x);
    case hard_swish:
      return mpsnn::select(compare(x, less, 3), between(g * mpsnn::linear(x, 1 / 3.0, 0.5), x, -3, 3), g);
    case clamp: return between(g, result, a, b);
    case exp: return g * result;
    case log: return g / x;
    case sqrt: return g / (result * 2);
    case erf: return g * (mpsnn::exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi));
    case subtract: return of_x ? g : -g;
    case multiply: return g * (of_x ? y : x);
    case divide: return of_x ? g / y : -(g * result / y);
    case minimum:
    case maximum: {
      // A tie shares the gradient equally.
      const Value won = compare(of_x ? x : y, equal, result);
      return g * (won * mpsnn::linear(compare(x, equal, y), -0.5, 1));
    }
    case mask: return between(g, y, a, b);
    case multiply_add: return backward.operand == 2 ? g : g * (of_x ? y : x);
    case select: return backward.operand == 1 ? where(x, g) : mpsnn::select(x, scalar(g, 0), g);
    case silu_gradient:
    case floor:
    case equal:
    case not_equal:
    case less:
    case less_or_equal:
    case greater:
    case greater_or_equal: break;
  }
  fail(name(function), " has no gradient");
}

}  // namespace

Shape broadcast(const Shape& first, const Shape& second) {
  const bool first_is_longer = first.rank() >= second.rank();
  Shape shape = first_is_longer ? first : second;
  const Shape& shorter = first_is_longer ? second : first;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    if (shape[axis] == 1) shape[axis] = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != shape[axis]) {
      fail("the sizes of each axis must be equal or 1, got the shapes ", first, " and ", second);
    }
  }
  return shape;
}

Shape broadcast_strides(const Shape& shape, const Shape& target) {
  const Shape dense = shape.strides();
  Shape strides = Shape::filled(target.rank(), 0);
  for (int axis = -shape.rank(); axis < 0; ++axis) strides[axis] = shape[axis] == 1 ? 0 : dense[axis];
  return strides;
}

Shape Map::infer(Shapes operands) const {
  Shape shape;
  for (const Shape& operand : operands) shape = broadcast(shape, operand);
  return shape;
}

bool Map::is_differentiable(size_t operand) const {
  const Function function = formula.function;
  if (function == Function::mask) return operand == 0;
  if (function == Function::select) return operand != 0;
  return function != Function::floor && (function < Function::equal || function > Function::greater_or_equal);
}

Value Map::gradient(const Backward& backward) const {
  return sum_to(chain_rule(formula, backward), backward.operands[backward.operand].shape());
}

std::string Elementwise::describe() const {
  std::vector<std::string_view> parts;
  for (const Instruction& instruction : instructions) parts.push_back(name(instruction.formula.function));
  for (const Result& result : results) {
    if (result.combine) parts.push_back(name(*result.combine));
  }
  return parts.empty() ? "convert" : join(parts, "+");
}

std::vector<Shape> Elementwise::infer(Shapes) const {
  std::vector<Shape> shapes;
  for (const Result& result : results) shapes.push_back(result.combine ? reduced_shape : shape);
  return shapes;
}

Tensor Random::counter(int64_t count) {
  const float halves[] = {static_cast<float>(count & 0xFFFFFF), static_cast<float>(count >> 24 & 0xFFFFFF)};
  return Tensor::copy_of(halves, {2});
}

Value map(const Formula& formula, Value x, Value y, Value z) {
  const Value operands[] = {x, y, z};
  return x.builder->add(Map{formula}, std::span(operands).first(operand_count(formula.function)));
}

Value scalar(Value beside, float value) { return beside.builder->scalar(value); }

Value operator+(Value x, Value y) { return map({Function::add}, x, y); }
Value operator-(Value x, Value y) { return map({Function::subtract}, x, y); }
Value operator*(Value x, Value y) { return map({Function::multiply}, x, y); }
Value operator/(Value x, Value y) { return map({Function::divide}, x, y); }
Value operator/(Value x, double y) { return y == 1 ? x : x / scalar(x, static_cast<float>(y)); }
Value operator/(double x, Value y) { return scalar(y, static_cast<float>(x)) / y; }

Value linear(Value x, double a, double b) {
  return a == 1 && b == 0 ? x : map({Function::linear, static_cast<float>(a), static_cast<float>(b)}, x);
}

Value clamp(Value x, float least, float most) {
  return least == -INFINITY && most == INFINITY ? x : map({Function::clamp, least, most}, x);
}

Value sign(Value x) { return compare(x, Function::greater, 0) - compare(x, Function::less, 0); }

}  // namespace mpsnn
