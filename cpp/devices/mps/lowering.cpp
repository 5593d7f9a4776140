#include "devices/mps/lowering.h"

#include <cmath>

#include "core/text.h"
#include "devices/device.h"
#include "devices/mps/launches.h"
#include "devices/mps/nodes.h"
#include "passes/fold.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

// Each rule returns other steps that compute the same, or a null value if it has nothing to change.

namespace mpsnn::mps {
namespace {

const Tensor& constant_of(Value value) { return value.builder->program().values[value.id].constant; }

/// The step that made a value, seen through aliases, if its op is a T.
template <class T>
const Step* maker(Value value) {
  const Program& program = value.builder->program();
  const Step* step = program.producer(value.id);
  while (step && step->op.as<Alias>()) step = program.producer(step->inputs[0]);
  return step && step->op.as<T>() ? step : nullptr;
}

Value convolve(const Window& window, int64_t groups, Value source, Value weights, std::optional<Value> bias = {}) {
  const Convolution op{window, groups, false, bias.has_value()};
  return bias ? add_step(op, {source, weights, *bias}) : add_step(op, {source, weights});
}

/// Adds zeros to each of the `groups` parts of one axis, up to a multiple of four.
Value widen_groups(Value x, int axis, int64_t groups) {
  const Shape shape = x.shape();
  const int64_t size = shape[axis] / groups, wide = round_up(size, 4), inner = shape.strides()[axis];
  const Value split = reshape(x, {shape.elements() / (size * inner), size, inner});
  return reshape(pad(split, {{0, 0, 0}, {0, wide - size, 0}}), shape.with(axis, wide * groups));
}

/// MPS wants a multiple of four channels in each group, or one channel in and one out.
Value regroup(const Convolution& op, Value source, Value weights, std::optional<Value> bias) {
  const Shape shape = source.shape(), kernel = weights.shape();
  const int64_t inputs = kernel[3], outputs = kernel[0] / op.groups;
  if (op.groups == 1 || (inputs == 1 && outputs == 1) || (inputs % 4 == 0 && outputs % 4 == 0)) return {};
  if (inputs == 1) {
    const Value repeated = broadcast_to(reshape(source, {shape.elements(), 1}), {shape.elements(), outputs});
    return convolve(op.window, kernel[0], reshape(repeated, shape.with(3, kernel[0])), weights, bias);
  }
  if (bias) bias = widen_groups(*bias, 0, op.groups);
  const Value wide = convolve(op.window, op.groups, widen_groups(source, 3, op.groups),
                              widen_groups(widen_groups(weights, 3, 1), 0, op.groups), bias);
  const int64_t room = round_up(outputs, 4);
  return reshape(slice(reshape(wide, {wide.shape().elements() / room, room}), 1, 0, outputs),
                 wide.shape().with(3, kernel[0]));
}

/// A transposed convolution is an ordinary one over a source with zeros between its pixels.
Value untranspose(const Convolution& op, Value source, Value weights, std::optional<Value> bias) {
  const auto adjoint = [](const WindowAxis& axis) {
    return WindowAxis{(axis.result - 1) * axis.stride + 1, axis.source, axis.taps, 1, axis.dilation,
                      axis.extent() - 1 - axis.before};
  };
  const auto& [rows, columns] = op.window;
  const Window window{adjoint(rows), adjoint(columns)};
  const Shape spread = source.shape().with(1, window.rows.source).with(2, window.columns.source);
  const View pixels =
      View::of(spread).sliced(1, 0, rows.result, rows.stride).sliced(2, 0, columns.result, columns.stride);
  const Shape kernel = weights.shape();
  return convolve(window, op.groups, spread == source.shape() ? source : add_step(Scatter{pixels, spread}, {source}),
                  reshape(gather(weights, adjoint_weights(kernel, op.groups)),
                          {kernel[3] * op.groups, kernel[1], kernel[2], kernel[0] / op.groups}),
                  bias);
}

/// MPS's fully connected node reads an image as it is, which saves flattening it outside the graph.
Value unflatten(const Convolution& op, Value source, Value weights, std::optional<Value> bias) {
  const Step* flatten = maker<Reshape>(source);
  if (!flatten || op.groups != 1 || op.window != Window::pointwise(1, 1)) return {};
  const Value unflat = source.builder->value(flatten->inputs[0]);
  const Shape shape = unflat.shape();
  if (shape.rank() != 4 || !image_shape(shape) || shape[0] != source.shape()[0] || shape[1] * shape[2] == 1) return {};
  const Window whole{{shape[1], 1, shape[1]}, {shape[2], 1, shape[2]}};
  return convolve(whole, 1, reshape(source, shape), reshape(weights, shape.with(0, weights.shape()[0])), bias);
}

template <class T>
Value rewrite(const T&, Values) {
  return {};
}

Value rewrite(const Convolution& op, Values operands) {
  auto [source, weights, bias, scale, residual] = op.operands(operands);
  if (scale || residual) {
    if (scale) {
      // A transposed convolution's weights have their result channels last, group by group.
      const Shape kernel = weights.shape();
      const Shape grouped{op.groups, kernel.elements() / (op.groups * kernel[3]), kernel[3]};
      weights = op.transposed ? reshape(reshape(weights, grouped) * reshape(*scale, grouped.with(1, 1)), kernel)
                              : weights * reshape(*scale, {kernel[0], 1, 1, 1});
    }
    const Convolution plain{op.window, op.groups, op.transposed, op.has_bias};
    const Value result = bias ? add_step(plain, {source, weights, *bias}) : add_step(plain, {source, weights});
    return residual ? result + *residual : result;
  }
  if (op.transposed) {
    const bool is_node = op.groups == 1 && op.window.rows.dilation == 1 && op.window.columns.dilation == 1;
    return is_node ? Value{} : untranspose(op, source, weights, bias);
  }
  const Value unflat = unflatten(op, source, weights, bias);
  return unflat ? unflat : regroup(op, source, weights, bias);
}

/// Only a gradient node computes this, and it does not matter what weights its convolution has.
Value rewrite(const ConvolutionWeightGradient& op, Values operands) {
  const Shape shapes[] = {operands[0].shape(), operands[1].shape()};
  const Value weights = operands[0].builder->constant(Tensor::filled(op.infer(shapes), 0));
  return add_step(Gradient{std::make_shared<const Op>(Convolution{op.window, op.groups}), 1},
                  {operands[1], operands[1], operands[0], weights});
}

Value rewrite(const Pooling& op, Values operands) {
  if (is_one_node(op)) return {};
  const Value x = operands[0];
  Window window = op.window;
  auto& [rows, columns] = window;
  if (op.type == Pooling::Type::max) {
    const Value padded = pad(
        x, {{0, rows.before, columns.before, 0}, {0, rows.after(), columns.after(), 0}, EdgeMode::constant, -INFINITY});
    rows.source = padded.shape()[1];
    columns.source = padded.shape()[2];
    rows.before = columns.before = 0;
    return add_step(Pooling{op.type, window}, {padded});
  }
  const int64_t channels = x.shape()[3];
  const Value sums =
      convolve(window, channels, x, x.builder->constant(Tensor::filled({channels, rows.taps, columns.taps, 1}, 1)));
  if (op.type == Pooling::Type::sum) return sums;
  const Tensor counts = Tensor::empty({rows.result, columns.result, 1});
  for (int64_t pixel = 0; pixel < rows.result * columns.result; ++pixel) {
    const int64_t count = rows.counted(pixel / columns.result) * columns.counted(pixel % columns.result);
    counts.floats()[pixel] = static_cast<float>(std::max<int64_t>(count, 1));
  }
  return sums / x.builder->constant(counts);
}

/// The gradient of an op that is rewritten is that of what it becomes.
Value rewrite(const Gradient& op, Values operands) {
  std::vector<Value> inputs(operands.begin() + 2, operands.end());
  inputs[op.operand] = alias(inputs[op.operand]);
  Value result;
  if (const auto* convolution = op.forward->as<Convolution>()) result = rewrite(*convolution, inputs);
  if (const auto* pooling = op.forward->as<Pooling>()) result = rewrite(*pooling, inputs);
  return result ? backpropagate(result, operands[0], {&inputs[op.operand], 1})[0] : Value{};
}

/// One where x is a normal positive number, and zero where it is not positive.
Value unit_step(Value x) { return map({Function::hard_sigmoid, 0x1p126f, 0}, x); }
Value at_most(Value x, float most) { return std::isinf(most) ? x : map({Function::relun, 1, most}, x); }

/// `x * scale + offset` for constants that vary only by channel: a neuron, or a depthwise 1x1 convolution.
Value affine(Value x, Value scale, Value offset) {
  const Shape shape = x.shape();
  for (const Value term : {scale, offset}) {
    const Tensor& numbers = constant_of(term);
    const auto is_finite = [](float number) { return std::isfinite(number); };
    if (!numbers || !std::ranges::all_of(numbers.floats(), is_finite)) return {};
    if (numbers.shape().rank() > 0 && numbers.shape().elements() != numbers.shape()[-1]) return {};
  }
  const std::span<const float> scales = constant_of(scale).floats(), offsets = constant_of(offset).floats();
  if (scales.size() == 1 && offsets.size() == 1) return map({Function::linear, scales[0], offsets[0]}, x);
  if (shape.rank() != 4) return {};
  const auto per_channel = [&](std::span<const float> numbers, const Shape& as) {
    return x.builder->constant(numbers.size() == 1 ? Tensor::filled(as, numbers[0]) : Tensor::copy_of(numbers, as));
  };
  return convolve(Window::pointwise(shape[1], shape[2]), shape[3], x, per_channel(scales, {shape[3], 1, 1, 1}),
                  per_channel(offsets, {shape[3]}));
}

/// Composes a map from nodes, where a kernel would split the graph. Its first operand has the result's shape.
Value compose(const Formula& formula, Values operands) {
  using enum Function;
  const auto [function, a, b, c] = formula;
  const Value x = operands[0], y = operands.size() > 1 ? operands[1] : Value{};
  switch (function) {
    case silu: return x * mpsnn::sigmoid(x);
    case silu_gradient: {
      const Value gate = mpsnn::sigmoid(y);
      return x * (y * gate * (1 - gate) + gate);
    }
    case hard_swish: return x * map({hard_sigmoid, 1 / 6.0f, 0.5f}, x);
    case clamp:
      if (a == INFINITY || b == -INFINITY) return {};
      if (a == 0) return std::isinf(b) ? map({relu}, x) : map({relun, 0, b}, x);
      return at_most(std::isinf(a) ? x : -at_most(-x, -a), b);
    case mask: {
      if (y.shape() != x.shape() || (std::isinf(a) && std::isinf(b))) return {};
      const Value above = std::isinf(a) ? x : x * unit_step(y - a);
      return std::isinf(b) ? above : above * unit_step(b - y);
    }
    case add: return affine(x, scalar(x, 1), y);
    case subtract: return constant_of(y) ? affine(x, scalar(x, 1), fold(Map{{linear, -1}}, {&y, 1})) : Value{};
    case multiply: return affine(x, y, scalar(x, 0));
    case multiply_add: return affine(x, y, operands[2]);
    default: return {};
  }
}

Value rewrite_map(const Formula& formula, std::vector<Value> operands, const Shape& shape) {
  const bool commutes = formula.function == Function::add || formula.function == Function::multiply;
  if (commutes && constant_of(operands[0])) std::swap(operands[0], operands[1]);
  return image_shape(shape) && operands[0].shape() == shape ? compose(formula, operands) : Value{};
}

/// Applies the rules once. Nothing if none applies.
std::optional<Program> rewrite_steps(const Program& program) {
  Rewriter rewriter(program);
  std::vector<bool> is_image = source_images(program);
  bool has_changed = false;
  for (const Step& step : program.steps) {
    const std::vector<Value> operands = rewriter.enter(step);
    const ValueId result = step.outputs[0];
    const bool reads_image = std::ranges::any_of(step.inputs, [&](ValueId input) { return is_image[input]; });
    is_image[result] = step.op.as<Reshape>() ? reads_image : choose_node(program, step, is_image).has_value();

    Value other = step.op.visit([&](const auto& op) { return rewrite(op, operands); });
    if (const auto* map = step.op.as<Map>(); map && reads_image && !is_image[result] && !step.nodes.empty()) {
      other = rewrite_map(map->formula, operands, program.values[result].shape);
      is_image[result] = static_cast<bool>(other);
    }
    if (step.op.as<Moments>()) {
      constexpr Axes middle = 2;
      other = mean(operands[0], middle);
      const Value deviation = operands[0] - other;
      rewriter.replace(step.outputs[1], mean(deviation * deviation, middle));
    }
    other ? rewriter.replace(result, other) : rewriter.copy(step, operands);
    has_changed |= static_cast<bool>(other);
  }
  return has_changed ? std::optional(simplify(rewriter.finish())) : std::nullopt;
}

bool keeps_whole(const Program& program, const Step& step) {
  const Op& op = forward_of(step).op;
  const auto* convolution = op.as<Convolution>();
  const auto* pooling = op.as<Pooling>();
  // No kernel could compute the parts of these gradients.
  return (convolution && !convolution->transposed) || (pooling && pooling->type == Pooling::Type::max) ||
         node_for(program, step);
}

void check(const Program& program, const Step& step) {
  const auto refuse = [&](const auto&... reason) {
    throw Unsupported(text(subject_of(program, step), ": ", reason...));
  };
  for (const auto& values : {step.inputs, step.outputs}) {
    for (const ValueId value : values) {
      const Shape& shape = program.values[value].shape;
      if (shape.elements() > max_elements)
        refuse("Metal's kernels index up to ", max_elements, " elements, got ", shape);
    }
  }
  if (node_for(program, step) || has_kernel(step.op) || step.op.as<Reshape>()) return;
  refuse("an MPSImage has up to ", max_side, " pixels a side and ", max_channels, " channels, but ", step.op.describe(),
         " would take ", program.values[step.inputs[0]].shape, " to ", program.values[step.outputs[0]].shape);
}

}  // namespace

Program lower(Program program, bool optimize) {
  program = decompose(std::move(program), keeps_whole);
  // Neurons stay nodes of their own, which MPS fuses where it can.
  if (optimize) program = fuse_convolutions(program, [](const Formula&) { return false; });
  while (auto rewritten = rewrite_steps(program)) program = decompose(std::move(*rewritten), keeps_whole);
  for (const Step& step : program.steps) check(program, step);
  return program;
}

}  // namespace mpsnn::mps
