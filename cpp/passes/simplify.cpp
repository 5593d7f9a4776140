#include <ranges>
#include <unordered_set>

#include "passes/fold.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace mpsnn {
namespace {

std::vector<const Step*> live_steps(const Program& program) {
  std::vector<bool> needed(program.values.size());
  for (const ValueId output : program.outputs) needed[output] = true;
  std::vector<const Step*> live;
  for (const Step& step : std::views::reverse(program.steps)) {
    if (std::ranges::none_of(step.outputs, [&](ValueId output) { return needed[output]; })) continue;
    for (const ValueId input : step.inputs) needed[input] = true;
    live.push_back(&step);
  }
  std::ranges::reverse(live);
  return live;
}

class Simplifier {
 public:
  explicit Simplifier(const Program& old) : old_(old), rewriter_(old), program_(rewriter_.builder.program()) {}

  Program run() {
    for (const Step* step : live_steps(old_)) {
      const std::vector<Value> operands = rewriter_.enter(*step);
      std::vector<ChannelFormat> formats;
      for (const ValueId output : step->outputs) formats.push_back(old_.values[output].format);
      const Shape& shape = old_.values[step->outputs[0]].shape;
      const auto results = formats.size() == 1 ? std::vector{simplified(step->op, operands, shape, formats[0])}
                                               : add_once(step->op, operands, formats);
      for (size_t index = 0; index < results.size(); ++index) rewriter_.replace(step->outputs[index], results[index]);
    }
    return rewriter_.finish();
  }

 private:
  /// The op that made a value, if it is a T.
  template <class T>
  const T* maker(Value value) const {
    const Step* step = program_.producer(value.id);
    return step ? step->op.as<T>() : nullptr;
  }
  Value first_operand(Value value) { return rewriter_.builder.value(program_.producer(value.id)->inputs[0]); }

  bool is_scalar(Value value, float number) const {
    const Tensor& constant = program_.values[value.id].constant;
    return constant && constant.shape().rank() == 0 && constant.floats()[0] == number;
  }

  Value simplified(Op op, std::vector<Value> operands, const Shape& shape, ChannelFormat format) {
    const Value first = operands[0];
    const bool is_same = first.shape() == shape && first.format() == format;
    if (op.as<Alias>() || (op.as<Reshape>() && is_same)) return first;
    if (op.as<Reshape>() && maker<Reshape>(first)) return simplified(op, {first_operand(first)}, shape, format);
    if (op.as<Map>()) return simplified_map(op.as<Map>()->formula, std::move(operands), shape, format);
    if (auto* convolution = std::get_if<Convolution>(&op.typed)) absorb_zero_border(*convolution, operands[0]);
    return folded_or_added(op, operands, format);
  }

  /// A map broadcasts by itself, so it reads through broadcasts, and any that is still needed comes after it.
  Value simplified_map(Formula formula, std::vector<Value> operands, const Shape& shape, ChannelFormat format) {
    for (Value& operand : operands) {
      const Gather* copy = maker<Gather>(operand);
      if (!copy || copy->view.offset != 0) continue;
      const Value small = first_operand(operand);
      const Shape source = small.shape(), whole = operand.shape();
      const bool fits = source.rank() <= whole.rank() &&
                        std::equal(source.begin(), source.end(), whole.end() - source.rank(),
                                   [](int64_t size, int64_t full) { return size == 1 || size == full; });
      const bool is_exact = operand.format() == small.format() || operand.format() == ChannelFormat::float32;
      if (fits && is_exact && copy->view.strides == broadcast_strides(source, whole)) operand = small;
    }
    if (formula.function == Function::multiply && is_scalar(operands[0], 1)) std::swap(operands[0], operands[1]);
    if (formula.function == Function::multiply && is_scalar(operands[1], 1)) {
      formula = {};
      operands.pop_back();
    }
    const bool changes_nothing = formula.function == Function::identity && operands[0].format() == format;
    const Value result = changes_nothing ? operands[0] : folded_or_added(Map{formula}, operands, format);
    if (result.shape() == shape) return result;
    if (result.shape().elements() == shape.elements()) return folded_or_added(Reshape{shape}, {&result, 1}, format);
    return folded_or_added(Gather{{shape, broadcast_strides(result.shape(), shape)}}, {&result, 1}, format);
  }

  /// A border of zeros before a convolution is just more padding.
  void absorb_zero_border(Convolution& convolution, Value& source) {
    const Pad* border = maker<Pad>(source);
    if (!border || convolution.transposed) return;
    const Value inner = first_operand(source);
    const Shape shape = inner.shape();
    const bool is_zero = border->mode == EdgeMode::zero || (border->mode == EdgeMode::constant && border->fill == 0);
    if (!is_zero || shape[0] != source.shape()[0] || shape[3] != source.shape()[3] || inner.format() != source.format())
      return;
    auto& [rows, columns] = convolution.window;
    rows.before += border->before[1];
    rows.source = shape[1];
    columns.before += border->before[2];
    columns.source = shape[2];
    source = inner;
  }

  Value folded_or_added(const Op& op, Values operands, ChannelFormat format) {
    const Value constant = format == ChannelFormat::float32 ? fold(op, operands) : Value{};
    return constant ? constant : add_once(op, operands, {&format, 1})[0];
  }

  std::vector<Value> add_once(const Op& op, Values operands, std::span<const ChannelFormat> formats) {
    uint64_t hash = op.typed.index();
    for (const Value operand : operands) hash = mix(hash, operand.id);
    const auto format_of = [&](ValueId value) { return program_.values[value].format; };
    for (auto [entry, last] = steps_by_hash_.equal_range(hash); entry != last; ++entry) {
      const Step& step = program_.steps[entry->second];
      if (!std::ranges::equal(step.inputs, operands, {}, {}, &Value::id) || step.op != op ||
          !std::ranges::equal(step.outputs, formats, {}, format_of)) {
        continue;
      }
      std::vector<Value> results;
      for (const ValueId output : step.outputs) results.push_back(rewriter_.builder.value(output));
      return results;
    }
    steps_by_hash_.emplace(hash, program_.steps.size());
    return rewriter_.builder.add_with_results(op, operands, formats);
  }

  const Program& old_;
  Rewriter rewriter_;
  const Program& program_;
  std::unordered_multimap<uint64_t, size_t> steps_by_hash_;
};

}  // namespace

Program simplify(const Program& program) {
  const Program simplified = Simplifier(program).run();
  Rewriter rewriter(simplified);
  for (const Step* step : live_steps(simplified)) rewriter.copy(*step);

  rewriter.builder.nodes.clear();
  std::vector<Value> outputs = rewriter.outputs();
  std::unordered_set<ValueId> taken;
  for (Value& output : outputs) {
    const bool is_own = rewriter.builder.program().producer(output.id) && taken.insert(output.id).second;
    if (!is_own) output = add_step(Reshape{output.shape()}, {output});
  }
  return rewriter.finish(outputs);
}

}  // namespace mpsnn
