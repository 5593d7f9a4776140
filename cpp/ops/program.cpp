#include "ops/program.h"

#include <atomic>

namespace mpsnn {

std::string Op::describe() const {
  return visit([](const auto& op) { return op.describe(); });
}

bool Op::operator==(const Op& other) const { return typed == other.typed; }

std::vector<int> Program::use_counts() const {
  std::vector<int> counts(values.size());
  for (const Step& step : steps) {
    for (const ValueId input : step.inputs) ++counts[input];
  }
  for (const ValueId output : outputs) ++counts[output];
  return counts;
}

double Program::operations(const Step& step) const {
  const auto size = [&](ValueId value) { return static_cast<double>(values[value].shape.elements()); };
  const auto multiply_adds = [&](const Window& window, ValueId weights) {
    const int64_t pixels = values[step.inputs[0]].shape[0] * window.rows.result * window.columns.result;
    return 2 * static_cast<double>(pixels) * size(weights);
  };
  if (const auto* op = step.op.as<Convolution>()) return multiply_adds(op->window, step.inputs[1]);
  if (const auto* op = step.op.as<ConvolutionWeightGradient>()) return multiply_adds(op->window, step.outputs[0]);
  if (const auto* op = step.op.as<Pooling>()) return size(step.outputs[0]) * static_cast<double>(op->window.taps());
  if (const auto* op = step.op.as<Elementwise>()) {
    return static_cast<double>(op->shape.elements()) *
           static_cast<double>(std::max<size_t>(op->instructions.size(), 1));
  }
  const bool only_moves =
      step.op.as<Reshape>() || step.op.as<Gather>() || step.op.as<Scatter>() || step.op.as<Concatenation>();
  return only_moves ? 0 : std::max(size(step.inputs[0]), size(step.outputs[0]));
}

uint64_t next_version() {
  static std::atomic<uint64_t> count = 0;
  return mix(0, count++);
}

}  // namespace mpsnn
