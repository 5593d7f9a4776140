#include "devices/cpu/rewrites.h"

#include <utility>

#include "devices/cpu/tiling.h"
#include "passes/passes.h"

namespace mpsnn::cpu {
namespace {

/// Takes the statistics of a large batch from those of its images, which a tile can gather while it has them.
std::vector<Value> moments_by_image(Value flat, const Target& target) {
  Builder& builder = *flat.builder;
  const Step* flattening = builder.program().producer(flat.id);
  if (!flattening || !flattening->op.as<Reshape>()) return {};
  const Value batch = builder.value(flattening->inputs[0]);
  const Shape shape = batch.shape();
  const bool is_by_channel = shape.rank() == 4 && flat.shape()[0] == 1 && flat.shape()[2] == shape[3];
  if (!is_by_channel || shape[0] == 1 || shape.elements() <= target.threads * tile_floats) return {};

  const Value images = reshape(batch, {shape[0], shape[1] * shape[2], shape[3]});
  const std::vector<Value> each = builder.add_with_results(Moments{}, {&images, 1});
  const auto average = [&](Value x) { return sum(x, batch_axis) / static_cast<double>(shape[0]); };
  const Value mean = average(each[0]), offset = each[0] - mean;
  return {mean, average(multiply_add(offset, offset, each[1]))};
}

// A group with one input and a few outputs would fill few lanes. With each input repeated for each of its outputs,
// the convolution is a depthwise one, which fills them all.

bool has_multiplier(const Shape& weights, int64_t groups, const Target& target) {
  return groups > 1 && weights[3] == 1 && weights[0] > groups && weights[0] < groups * target.kernels->lanes;
}

Value repeat_channels(Value image, int64_t channels) {
  const Shape shape = image.shape();
  const int64_t values = shape.elements();
  return reshape(broadcast_to(reshape(image, {values, 1}), {values, channels / shape[3]}), shape.with(3, channels));
}

Value as_depthwise(Convolution op, std::vector<Value> operands) {
  Builder& builder = *operands[0].builder;
  const int64_t inputs = std::exchange(op.groups, operands[1].shape()[0]);
  if (!op.transposed) {
    operands[0] = repeat_channels(operands[0], op.groups);
    return builder.add(op, operands);
  }
  // The adjoint of repeating is a sum.
  const Value wide = add_step(Convolution{op.window, op.groups, true}, {operands[0], operands[1]});
  const int64_t copies = op.groups / inputs;
  Value total;
  for (int64_t copy = 0; copy < copies; ++copy) {
    const Value own = gather(wide, View::of(wide.shape()).sliced(3, copy, inputs, copies));
    total = total ? total + own : own;
  }
  return op.has_bias ? total + operands[2] : total;
}

// A few outputs fill few lanes too. Each column of taps can be outputs of its own, which are then shifted and added.

bool has_few_outputs(const Convolution& op, const Shape& weights, const Target& target) {
  const WindowAxis& columns = op.window.columns;
  return !op.transposed && op.groups == 1 && columns.stride == 1 && columns.taps > 1 && columns.taps <= 16 &&
         2 * weights[0] <= target.kernels->lanes && weights[1] * weights[3] >= 96;
}

Value by_columns(const Convolution& op, Values operands) {
  const WindowAxis& columns = op.window.columns;
  const Shape weights = operands[1].shape();
  const WindowAxis single{columns.source, columns.result + columns.extent() - 1, 1, 1, 1, columns.before};
  const Value stacked =
      reshape(transpose(operands[1], {2, 0, 1, 3}), {columns.taps * weights[0], weights[1], 1, weights[3]});
  const Value parts = add_step(Convolution{{op.window.rows, single}}, {operands[0], stacked});
  Value total = op.has_bias ? operands[2] : Value{};
  for (int64_t tap = 0; tap < columns.taps; ++tap) {
    const View own = View::of(parts.shape())
                         .sliced(2, tap * columns.dilation, columns.result)
                         .sliced(3, tap * weights[0], weights[0]);
    total = total ? total + gather(parts, own) : gather(parts, own);
  }
  return total;
}

std::vector<Value> replacement(const Op& op, const std::vector<Value>& operands, const Shape& result,
                               const Target& target) {
  if (op.as<Moments>()) return moments_by_image(operands[0], target);
  if (const auto* own = op.as<Convolution>(); own && has_multiplier(operands[1].shape(), own->groups, target)) {
    return {as_depthwise(*own, operands)};
  }
  if (const auto* own = op.as<Convolution>(); own && has_few_outputs(*own, operands[1].shape(), target)) {
    return {by_columns(*own, operands)};
  }
  if (const auto* own = op.as<ConvolutionWeightGradient>(); own && has_multiplier(result, own->groups, target)) {
    return {add_step(ConvolutionWeightGradient{own->window, result[0]},
                     {repeat_channels(operands[0], result[0]), operands[1]})};
  }
  return {};
}

}  // namespace

Program rewrite_for_cpu(const Program& program, const Target& target) {
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const std::vector<Value> operands = rewriter.enter(step);
    const std::vector<Value> results = replacement(step.op, operands, program.values[step.outputs[0]].shape, target);
    if (results.empty()) rewriter.copy(step, operands);
    for (size_t index = 0; index < results.size(); ++index) rewriter.replace(step.outputs[index], results[index]);
  }
  return simplify(rewriter.finish());
}

Program recompute_for_backward(const Program& program, const Target& target) {
  std::vector<size_t> last_use(program.values.size());
  for (size_t index = 0; index < program.steps.size(); ++index) {
    for (const ValueId input : program.steps[index].inputs) last_use[input] = index;
  }
  const auto size = [&](ValueId value) { return program.values[value].shape.elements(); };
  const auto is_worth_recomputing = [&](ValueId value, size_t reader) {
    const Step* maker = program.producer(value);
    const auto* fused = maker ? maker->op.as<Elementwise>() : nullptr;
    if (!fused || fused->results.size() > 1 || fused->results[0].combine || fused->instructions.size() > 4)
      return false;
    const auto is_large = [&](ValueId input) { return size(input) == size(value); };
    const auto is_kept = [&](ValueId input) { return !is_large(input) || last_use[input] > reader; };
    return size(value) > target.threads * tile_floats && last_use[value] <= reader + 2 &&
           std::ranges::count_if(maker->inputs, is_large) == 1 && std::ranges::all_of(maker->inputs, is_kept);
  };

  Rewriter rewriter(program);
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    const bool is_backward = step.op.as<ConvolutionWeightGradient>() || step.op.as<MaxPoolingGradient>();
    for (const ValueId input : step.inputs) {
      // Readers from here on see the new copy.
      const bool is_old = program.values[input].producer + 16 < static_cast<int64_t>(index);
      if (is_backward && is_old && is_worth_recomputing(input, index)) rewriter.copy(*program.producer(input));
    }
    rewriter.copy(step);
  }
  return rewriter.finish();
}

}  // namespace mpsnn::cpu
