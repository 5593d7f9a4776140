#include <cmath>
#include <ranges>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace mpsnn {
namespace {

/// A convolution and the maps that it takes over, in the order in which it applies them.
struct Chain {
  const Step* convolution = nullptr;
  std::vector<const Step*> affine;
  std::optional<ValueId> residual;
  Formula neuron;
  std::vector<size_t> nodes;
};

/// Whether a map is `x * scale + offset` in `x`, with constants that vary only by channel.
bool is_affine(const Program& program, const Step& step, ValueId x) {
  using enum Function;
  const Function function = step.op.as<Map>()->formula.function;
  const bool commutes = function == add || function == multiply;
  if (!commutes && function != subtract && function != divide && function != multiply_add && function != linear)
    return false;
  if (!commutes && step.inputs[0] != x) return false;
  return std::ranges::all_of(step.inputs, [&](ValueId input) {
    const ValueInfo& value = program.values[input];
    if (input == x) return true;
    if (!value.constant || (value.shape.rank() > 0 && value.shape.elements() != value.shape[-1])) return false;
    // Folding reorders the arithmetic, which only ordinary numbers survive.
    const auto is_ordinary = [&](float number) { return std::isfinite(number) && (number != 0 || function != divide); };
    return std::ranges::all_of(value.constant.floats(), is_ordinary);
  });
}

void emit(Rewriter& rewriter, const Program& program, const Chain& chain, ValueId result) {
  Convolution op = *chain.convolution->op.as<Convolution>();
  std::vector<Value> operands = rewriter.enter(*chain.convolution);
  rewriter.builder.nodes = chain.nodes;
  const Shape channels{program.values[result].shape[3]};
  const auto filled = [&](float number) {
    return rewriter.builder.constant(Tensor::filled(channels, number), mix(mix(2, number == 1), channels[0]));
  };

  // The maps are applied to the bias, and their factors to the scale. simplify() then folds both.
  ValueId previous = chain.convolution->outputs[0];
  Value bias = op.has_bias ? operands[2] : chain.affine.empty() ? Value{} : filled(0), scale;
  for (const Step* step : chain.affine) {
    const Formula& formula = step->op.as<Map>()->formula;
    std::vector<Value> terms;
    for (const ValueId input : step->inputs) {
      terms.push_back(input == previous ? bias : reshape(rewriter[input], {program.values[input].shape.elements()}));
    }
    const Value factor =
        formula.function == Function::linear ? scalar(bias, formula.a) : terms[step->inputs[0] == previous];
    if (formula.function != Function::add && formula.function != Function::subtract) {
      if (!scale) scale = filled(1);
      scale = formula.function == Function::divide ? scale / factor : scale * factor;
    }
    bias = rewriter.builder.add(Map{formula}, terms);
    previous = step->outputs[0];
  }

  operands.resize(2);
  if ((op.has_bias = static_cast<bool>(bias))) operands.push_back(bias);
  if ((op.has_scale = static_cast<bool>(scale))) operands.push_back(scale);
  if ((op.has_residual = chain.residual.has_value())) operands.push_back(rewriter[*chain.residual]);
  op.neuron = chain.neuron;
  rewriter.replace(result, rewriter.builder.add(op, operands, program.values[result].format));
}

}  // namespace

bool may_skip_rounding(const ValueInfo& inner, const ValueInfo& outer) {
  // MPS's fused nodes skip it too, but a unorm format also clamps, and a change of format was asked for.
  const bool is_half = inner.format == ChannelFormat::float16 || inner.format == ChannelFormat::bfloat16;
  return inner.format == ChannelFormat::float32 || (is_half && inner.format == outer.format);
}

Program fuse_convolutions(const Program& program, const std::function<bool(const Formula&)>& takes_neuron) {
  const std::vector<int64_t> readers = sole_readers(program);
  std::vector<bool> is_taken(program.steps.size());
  std::unordered_map<const Step*, Chain> chain_ending_at;

  // Of two convolutions that are added, the later takes the sum, since the other's result is ready by then.
  for (const Step& step : std::views::reverse(program.steps)) {
    const auto* convolution = step.op.as<Convolution>();
    if (!convolution || convolution->has_scale || convolution->has_residual || convolution->neuron != Formula{})
      continue;
    Chain chain{&step, {}, {}, {}, step.nodes};
    const Step* last = &step;
    while (chain.neuron == Formula{}) {
      const ValueId x = last->outputs[0];
      if (readers[x] < 0 || is_taken[readers[x]]) break;
      const Step& next = program.steps[readers[x]];
      const ValueInfo &inner = program.values[x], &outer = program.values[next.outputs[0]];
      const Map* map = next.op.as<Map>();
      if (!map || inner.shape != outer.shape || !may_skip_rounding(inner, outer)) break;

      const ValueId other = next.inputs[0] == x ? next.inputs.back() : next.inputs[0];
      if (!chain.residual && is_affine(program, next, x)) {
        chain.affine.push_back(&next);
      } else if (!chain.residual && map->formula.function == Function::add &&
                 program.values[other].shape == inner.shape) {
        chain.residual = other;
      } else if (next.inputs.size() == 1 && takes_neuron(map->formula)) {
        chain.neuron = map->formula;
      } else {
        break;
      }
      chain.nodes.insert(chain.nodes.end(), next.nodes.begin(), next.nodes.end());
      is_taken[last - program.steps.data()] = is_taken[readers[x]] = true;
      last = &next;
    }
    if (last != &step) chain_ending_at.emplace(last, std::move(chain));
  }

  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    if (const auto found = chain_ending_at.find(&step); found != chain_ending_at.end()) {
      emit(rewriter, program, found->second, step.outputs[0]);
    } else if (!is_taken[&step - program.steps.data()]) {
      rewriter.copy(step);
    }
  }
  return simplify(rewriter.finish());
}

}  // namespace mpsnn
