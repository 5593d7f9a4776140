#include <unordered_map>
#include <unordered_set>

#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {
namespace {

bool is_differentiable(const Op& op, size_t operand) {
  return op.visit([&](const auto& typed) {
    if constexpr (requires { typed.is_differentiable(operand); }) return typed.is_differentiable(operand);
    return true;
  });
}

/// A gradient is stored like the image that it belongs to, unless that format has no sign.
ChannelFormat gradient_format(ChannelFormat format) {
  const bool is_unorm = format == ChannelFormat::unorm8 || format == ChannelFormat::unorm16;
  return is_unorm ? ChannelFormat::float32 : format;
}

}  // namespace

std::string Gradient::describe() const { return forward->describe() + "_gradient"; }

bool Gradient::operator==(const Gradient& other) const {
  return operand == other.operand && *forward == *other.forward;
}

Value Gradient::decompose(Values operands) const {
  const Backward backward{operands[0], operands[1], operands.subspan(2), operand};
  return forward->visit([&](const auto& op) -> Value {
    if constexpr (requires { op.gradient(backward); }) {
      return op.gradient(backward);
    } else if constexpr (requires { op.decompose(operands); }) {
      // Differentiate the op's parts. simplify() merges them with those of the forward pass.
      std::vector<Value> inputs(backward.operands.begin(), backward.operands.end());
      inputs[operand] = alias(inputs[operand]);
      return backpropagate(op.decompose(inputs), backward.incoming, {&inputs[operand], 1})[0];
    } else {
      fail(op.describe(), " has no gradient");
    }
  });
}

Value alias(Value x) { return add_step(Alias{}, {x}); }
Value stop_gradient(Value x) { return add_step(Alias{.stops_gradient = true}, {x}); }

std::vector<Value> backpropagate(Value result, Value incoming, Values targets) {
  Builder& builder = *result.builder;
  const Program& program = builder.program();
  if (incoming.shape() != result.shape()) {
    fail("the gradient must have the forward result's shape ", result.shape(), ", got ", incoming.shape());
  }

  // Only the steps between the targets and the result matter, so one node's gradient costs no more than the node.
  const auto after = [&](Value value) { return program.values[value.id].producer + 1; };
  int64_t first = after(result);
  std::unordered_set<ValueId> depends_on_target;
  for (const Value target : targets) {
    first = std::min(first, after(target));
    depends_on_target.insert(target.id);
  }
  const auto carries_gradient = [&](const Step& step, size_t operand) {
    return depends_on_target.contains(step.inputs[operand]) && is_differentiable(step.op, operand);
  };
  for (int64_t index = first; index < after(result); ++index) {
    const Step& step = program.steps[index];
    for (size_t operand = 0; operand < step.inputs.size(); ++operand) {
      if (carries_gradient(step, operand)) depends_on_target.insert(step.outputs.begin(), step.outputs.end());
    }
  }

  std::unordered_map<ValueId, Value> gradients{{result.id, incoming}};
  const std::vector<size_t> own_nodes = builder.nodes;
  for (int64_t index = after(result) - 1; index >= first; --index) {
    if (!gradients.contains(program.steps[index].outputs[0])) continue;
    const Step step = program.steps[index];
    if (own_nodes.empty()) builder.nodes = step.nodes;
    std::vector<Value> operands{gradients.at(step.outputs[0]), builder.value(step.outputs[0])};
    for (const ValueId input : step.inputs) operands.push_back(builder.value(input));
    const auto forward = std::make_shared<const Op>(step.op);
    for (size_t operand = 0; operand < step.inputs.size(); ++operand) {
      if (!carries_gradient(step, operand)) continue;
      const ChannelFormat format = gradient_format(operands[2 + operand].format());
      const Value share = step.op.as<Alias>() ? operands[0] : builder.add(Gradient{forward, operand}, operands, format);
      const auto [total, is_first] = gradients.emplace(step.inputs[operand], share);
      if (!is_first) total->second = builder.stored_as(total->second + share, format);
    }
  }
  builder.nodes = own_nodes;

  std::vector<Value> results;
  for (const Value target : targets) {
    const auto found = gradients.find(target.id);
    results.push_back(found != gradients.end() ? found->second : broadcast_to(builder.scalar(0), target.shape()));
  }
  return results;
}

}  // namespace mpsnn
