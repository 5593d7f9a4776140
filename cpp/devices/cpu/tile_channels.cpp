// An inverted bottleneck widens an image, filters each channel by itself, and narrows it again. So a share of the wide
// channels can go through all three layers on one thread, which then reads only its share of the weights and nothing
// that another thread has just written. The narrow results are summed.

#include <map>
#include <set>

#include "devices/cpu/tiling.h"
#include "passes/passes.h"

namespace mpsnn::cpu {
namespace {

/// Shares are whole panels of the widening layer.
constexpr int64_t channel_granule = 32;

class Bottleneck {
 public:
  /// The one that starts at a step, if there is one and its image is small enough.
  static std::optional<Bottleneck> at(const Program& program, const std::vector<int64_t>& readers, int64_t index,
                                      const Target& target) {
    Bottleneck found(program);
    for (const Step*& step : found.steps) {
      if (index < 0) return std::nullopt;
      const Step* const before = &step == found.steps.data() ? nullptr : (&step)[-1];
      step = &program.steps[index];
      if (!found.can_be_cut(*step) || (before && step->inputs[0] != before->outputs[0])) return std::nullopt;
      index = readers[step->outputs[0]];
    }
    const auto& [widen, filter, narrow] = found.steps;
    const Shape& wide = program.values[widen->outputs[0]].shape;
    const bool has_the_form = op(widen).groups == 1 && op(filter).groups == wide[3] && op(narrow).groups == 1 &&
                              program.values[filter->outputs[0]].shape[3] == wide[3] && !op(widen).has_residual &&
                              !op(filter).has_residual && op(narrow).neuron == Formula{};
    const ValueInfo& result = program.values[narrow->outputs[0]];
    const int64_t granules = ceil_divide(wide[3], channel_granule);
    found.shares_ = {granules, target.threads};
    const bool is_level =
        granules >= target.threads && found.shares_.longest() * channel_granule * target.threads * 8 <= wide[3] * 9;
    // Summing must cost less than the exchange that it saves.
    const bool pays =
        result.shape.elements() * target.threads <= wide.elements() && wide.elements() <= target.threads * tile_floats;
    return has_the_form && is_level && pays && result.format == ChannelFormat::float32 ? std::optional(found)
                                                                                       : std::nullopt;
  }

  void add_as_tiled(Rewriter& rewriter) const {
    const auto& [widen, filter, narrow] = steps;
    std::vector<ValueId> inputs{widen->inputs[0]};
    if (op(narrow).has_residual) inputs.push_back(narrow->inputs.back());
    const int64_t channels = op(filter).groups;
    Tiled::Plan plan{body(inputs, 0, channels), {}, {}, {true}, false};
    for (int64_t share = 0; share < shares_.count; ++share) {
      const int64_t first = shares_.start(share) * channel_granule;
      plan.tiles.push_back({plan.bodies.size(), std::vector<int64_t>(inputs.size() + 1)});
      plan.bodies.push_back(body(inputs, first, std::min(shares_.size(share) * channel_granule, channels - first)));
    }
    add_tiled(rewriter, std::move(plan), steps, inputs, narrow->outputs);
  }

  std::array<const Step*, 3> steps = {};

 private:
  explicit Bottleneck(const Program& program) : program_(program) {}

  static const Convolution& op(const Step* step) { return *step->op.as<Convolution>(); }

  /// Whether it is a convolution whose images change from run to run, and whose other operands do not.
  bool can_be_cut(const Step& step) const {
    const auto* own = step.op.as<Convolution>();
    if (!own || own->transposed) return false;
    for (size_t index = 0; index < step.inputs.size(); ++index) {
      const bool is_image = index == 0 || (own->has_residual && index + 1 == step.inputs.size());
      if (is_image == static_cast<bool>(program_.values[step.inputs[index]].constant)) return false;
    }
    return true;
  }

  /// The three layers over some of the wide channels. The first share adds the last bias and the residual.
  std::shared_ptr<const Program> body(std::span<const ValueId> inputs, int64_t first, int64_t count) const {
    Builder builder;
    std::vector<Value> images;
    for (const ValueId input : inputs) {
      images.push_back(builder.input(program_.values[input].shape, program_.values[input].format));
    }
    Value image = images[0];
    for (const Step* step : steps) {
      const bool narrows = step == steps[2];
      const auto constant = [&](ValueId value, std::optional<int> axis) {
        const ValueInfo& info = program_.values[value];
        const Value whole = builder.constant(info.constant, info.version);
        return axis ? gather(whole, View::of(info.shape).sliced(*axis, first, count)) : whole;
      };
      const auto by_result = narrows ? std::nullopt : std::optional(0);
      Convolution own = op(step);
      const auto given = own.operands<ValueId>(step->inputs);
      if (step == steps[1]) own.groups = count;
      if (narrows && first > 0) own.has_bias = own.has_residual = false;
      std::vector<Value> operands{image, constant(given.weights, narrows ? 3 : 0)};
      if (own.has_bias) operands.push_back(constant(*given.bias, by_result));
      if (own.has_scale) operands.push_back(constant(*given.scale, by_result));
      if (own.has_residual) operands.push_back(images[1]);
      image = add_resized(builder, program_, *step, own, operands)[0];
    }
    return std::make_shared<const Program>(simplify(builder.finish({&image, 1})));
  }

  const Program& program_;
  /// Of the granules.
  Split shares_;
};

}  // namespace

Program tile_channels(const Program& program, const Target& target) {
  if (target.threads == 1) return program;
  const std::vector<int64_t> readers = sole_readers(program);
  std::map<const Step*, Bottleneck> ending_at;
  std::set<const Step*> taken;
  Rewriter rewriter(program);
  for (int64_t index = 0; index < std::ssize(program.steps); ++index) {
    const Step* const step = &program.steps[index];
    if (const auto found = taken.contains(step) ? std::nullopt : Bottleneck::at(program, readers, index, target)) {
      taken.insert(found->steps.begin(), found->steps.end());
      ending_at.emplace(found->steps[2], *found);
    }
    // It runs where its last step stood, by when the residual is ready.
    if (ending_at.contains(step)) ending_at.at(step).add_as_tiled(rewriter);
    if (!taken.contains(step)) rewriter.copy(*step);
  }
  return rewriter.finish();
}

}  // namespace mpsnn::cpu
