#include <map>
#include <set>

#include "devices/cpu/tiling.h"

namespace mpsnn::cpu {
namespace {

/// How a step treats each of its values when it runs on some images of a batch.
struct Separation {
  int64_t images = 0;
  /// Inputs that every image reads whole, and outputs that are sums over the images.
  std::set<ValueId> common;
};

std::optional<Separation> separation(const Program& program, const Step& step) {
  const auto shape = [&](ValueId value) { return program.values[value].shape; };
  const Shape source = shape(step.inputs[0]), result = shape(step.outputs[0]);
  const auto* fused = step.op.as<Elementwise>();
  const Shape domain = fused ? fused->shape : source;
  if (domain.rank() < 2 || domain[0] < 2) return std::nullopt;
  Separation found{domain[0], {}};
  const auto is_batch = [&](const Shape& own) { return own.rank() >= 2 && own[0] == found.images; };
  const auto stays_in_image = [&](const View& view, const Shape& whole) {
    return is_batch(view.shape) && is_batch(whole) && view.strides[0] == whole.strides()[0] &&
           view.offset < view.strides[0];
  };

  bool separates = step.op.as<Pooling>() || step.op.as<MaxPoolingGradient>() || step.op.as<Resample>() ||
                   step.op.as<Softmax>() || step.op.as<Moments>();
  if (step.op.as<Reshape>()) separates = is_batch(result);
  if (const auto* op = step.op.as<Concatenation>()) separates = op->axis > 0;
  if (const auto* op = step.op.as<Gather>()) separates = stays_in_image(op->view, source);
  if (const auto* op = step.op.as<Scatter>()) separates = stays_in_image(op->view, result);
  if (const auto* op = step.op.as<Convolution>()) {
    found.common = {step.inputs.begin() + 1, step.inputs.end() - op->has_residual};
    separates =
        !found.common.contains(step.inputs[0]) && !(op->has_residual && found.common.contains(step.inputs.back()));
  }
  if (step.op.as<ConvolutionWeightGradient>()) {
    found.common = {step.outputs[0]};
    separates = program.values[step.outputs[0]].format == ChannelFormat::float32;
  }
  if (fused) {
    separates = true;
    for (const ValueId input : step.inputs) {
      if (shape(input).rank() < domain.rank() || shape(input)[0] == 1) found.common.insert(input);
    }
    for (size_t index = 0; index < step.outputs.size(); ++index) {
      const ValueInfo& output = program.values[step.outputs[index]];
      if (is_batch(output.shape)) continue;
      found.common.insert(step.outputs[index]);
      separates &= fused->results[index].combine == Combine::sum && output.format == ChannelFormat::float32;
    }
  }
  return separates ? std::optional(found) : std::nullopt;
}

Op for_images(Op op, int64_t images) {
  if (auto* reshape = std::get_if<Reshape>(&op.typed)) reshape->shape[0] = images;
  if (auto* gather = std::get_if<Gather>(&op.typed)) gather->view.shape[0] = images;
  if (auto* scatter = std::get_if<Scatter>(&op.typed)) scatter->view.shape[0] = scatter->shape[0] = images;
  if (auto* fused = std::get_if<Elementwise>(&op.typed)) {
    if (fused->reduced_shape[0] > 1) fused->reduced_shape[0] = images;
    fused->shape[0] = images;
  }
  return op;
}

/// Neighbouring steps that can run an image at a time, and the steps that must wait for them.
class Run {
 public:
  Run(const Program& program, const Target& target, Rewriter& rewriter)
      : program_(program), target_(target), rewriter_(rewriter), uses_(program.use_counts()) {}

  void offer(const Step& step) {
    const auto own = separation(program_, step);
    const auto reads = [&](const std::set<ValueId>& values) {
      return std::ranges::any_of(step.inputs, [&](ValueId input) { return values.contains(input); });
    };
    if (own && is_worthwhile(step, *own)) {
      const auto is_unready = [&](ValueId input) {
        return late_.contains(input) || (own->common.contains(input) ? sliced_ : common_).contains(input);
      };
      if (own->images != images_ || std::ranges::any_of(step.inputs, is_unready)) finish();
      return add(step, *own);
    }
    if (!reads(made_) && !reads(late_)) return rewriter_.copy(step);
    waiting_.push_back(&step);
    late_.insert(step.outputs.begin(), step.outputs.end());
  }

  void finish() {
    const auto computes = [](const Step* step) { return !step->op.as<Reshape>(); };
    if (std::ranges::count_if(steps_, computes) > 1) {
      add_as_tiled();
    } else {
      for (const Step* step : steps_) rewriter_.copy(*step);
    }
    for (const Step* step : waiting_) rewriter_.copy(*step);
    steps_.clear();
    waiting_.clear();
    made_ = late_ = sliced_ = common_ = {};
  }

 private:
  int64_t size(ValueId value) const { return program_.values[value].shape.elements(); }

  bool is_worthwhile(const Step& step, const Separation& own) const {
    const auto is_made_here = [&](ValueId value) { return made_.contains(value); };
    // Where their sources come from outside, these cost nothing if they stay outside too.
    if (step.op.as<Concatenation>() || step.op.as<Reshape>()) return std::ranges::all_of(step.inputs, is_made_here);
    int64_t images = 0, weights = 0;
    for (const auto* values : {&step.inputs, &step.outputs}) {
      for (const ValueId value : *values) {
        if (program_.values[value].constant && !own.common.contains(value)) return false;
        (own.common.contains(value) ? weights : images) += size(value);
      }
    }
    // Winograd makes weights several times larger, and every tile reads them all.
    const auto* convolution = step.op.as<Convolution>();
    if (!convolution || (convolution->window.taps() >= 9 && convolution->window.rows.stride == 1)) weights *= 4;
    const int64_t per_tile = std::max(images / own.images, std::min(images / target_.threads, tile_floats));
    return images > target_.threads * tile_floats / 2 && weights <= per_tile;
  }

  void add(const Step& step, const Separation& own) {
    images_ = own.images;
    steps_.push_back(&step);
    for (const auto* values : {&step.inputs, &step.outputs}) {
      for (const ValueId value : *values) (own.common.contains(value) ? common_ : sliced_).insert(value);
    }
    for (const ValueId output : step.outputs) (own.common.contains(output) ? late_ : made_).insert(output);
  }

  void add_as_tiled() {
    std::map<ValueId, int> reads;
    std::vector<ValueId> inputs, outputs;
    for (const Step* step : steps_) {
      for (const ValueId input : step->inputs) {
        if (reads[input]++ == 0 && !made_.contains(input) && !program_.values[input].constant) inputs.push_back(input);
      }
    }
    for (const Step* step : steps_) {
      std::ranges::copy_if(step->outputs, std::back_inserter(outputs),
                           [&](ValueId output) { return uses_[output] > reads[output]; });
    }

    int64_t largest = 1;
    for (const ValueId value : sliced_) largest = std::max(largest, size(value) / images_);
    Split tiles = Split::at_most(images_, tile_floats / largest);
    tiles.count = std::min(round_up(std::max<int64_t>(tiles.count, 2), target_.threads), images_);

    Tiled::Plan plan{body(images_, inputs, outputs), {}, {}, {}, true};
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      if (tile == 0 || tiles.size(tile) != tiles.size(tile - 1))
        plan.bodies.push_back(body(tiles.size(tile), inputs, outputs));
      Tiled::Tile& placed = plan.tiles.emplace_back(Tiled::Tile{plan.bodies.size() - 1, {}});
      for (const auto* arguments : {&inputs, &outputs}) {
        for (const ValueId value : *arguments) {
          const Shape& shape = program_.values[value].shape;
          placed.first_pixels.push_back(
              common_.contains(value) ? 0 : shape.with(0, tiles.start(tile)).with(-1, 1).elements());
        }
      }
    }
    for (const ValueId output : outputs) plan.is_summed.push_back(common_.contains(output));
    add_tiled(rewriter_, std::move(plan), steps_, inputs, outputs);
  }

  std::shared_ptr<const Program> body(int64_t images, std::span<const ValueId> inputs,
                                      std::span<const ValueId> outputs) const {
    Builder builder;
    std::map<ValueId, Value> values;
    for (const ValueId input : inputs) {
      const ValueInfo& info = program_.values[input];
      values[input] = builder.input(common_.contains(input) ? info.shape : info.shape.with(0, images), info.format);
    }
    for (const Step* step : steps_) {
      std::vector<Value> operands;
      for (const ValueId input : step->inputs) {
        const ValueInfo& info = program_.values[input];
        operands.push_back(info.constant ? builder.constant(info.constant, info.version) : values.at(input));
      }
      const std::vector<Value> results = add_resized(builder, program_, *step, for_images(step->op, images), operands);
      for (size_t index = 0; index < results.size(); ++index) values[step->outputs[index]] = results[index];
    }
    std::vector<Value> results;
    for (const ValueId output : outputs) results.push_back(values.at(output));
    return std::make_shared<const Program>(builder.finish(results));
  }

  const Program& program_;
  const Target& target_;
  Rewriter& rewriter_;
  std::vector<int> uses_;

  int64_t images_ = 0;
  std::vector<const Step*> steps_, waiting_;
  /// The values that the run makes image by image, and those that are ready only after it.
  std::set<ValueId> made_, late_;
  /// The run's values that each tile takes a part of, and the others.
  std::set<ValueId> sliced_, common_;
};

}  // namespace

Program tile_batches(const Program& program, const Target& target) {
  Rewriter rewriter(program);
  Run run(program, target, rewriter);
  for (const Step& step : program.steps) run.offer(step);
  run.finish();
  return rewriter.finish();
}

}  // namespace mpsnn::cpu
