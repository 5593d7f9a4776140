#include "devices/cuda/lowering.h"

#include <set>

#include "devices/cuda/batch.h"
#include "devices/cuda/convolution.h"
#include "devices/cuda/loop.h"
#include "devices/cuda/windows.h"
#include "passes/memory_plan.h"
#include "passes/passes.h"

namespace mpsnn::cuda {
namespace {

constexpr int64_t arena_alignment = 256;

bool takes_pitch(const Step& step, ValueId value) {
  if (const auto* convolution = step.op.as<Convolution>()) {
    const auto operands = convolution->operands<ValueId>(step.inputs);
    return value != operands.weights && value != operands.bias && value != operands.scale;
  }
  if (step.op.as<ConvolutionWeightGradient>()) return value != step.outputs[0];
  if (step.op.as<Gather>()) return value == step.outputs[0];
  if (step.op.as<Scatter>()) return value != step.outputs[0];
  return !step.op.as<Random>();
}

/// Plans memory. Sharing a place makes tasks wait for each other, so small values and weight gradients, whose tasks
/// should overlap with the large ones, get places of their own: the plan sees them as further outputs.
MemoryPlan plan_with_own_places(Program& program) {
  constexpr int64_t few_elements = 8192;
  std::vector<bool> stays(program.values.size());
  for (const ValueId output : program.outputs) stays[output] = true;
  for (size_t index = program.steps.size(); index-- > 0;) {
    const Step& step = program.steps[index];
    if (!step.op.as<Concatenation>() && !(step.op.as<Reshape>() && stays[step.outputs[0]])) continue;
    for (const ValueId input : step.inputs) stays[input] = true;
  }
  for (const Step& step : program.steps) {
    for (const ValueId value : step.outputs) {
      const bool is_small = program.values[value].shape.elements() <= few_elements;
      if (stays[value] || step.op.as<Reshape>() || step.op.as<Gather>()) continue;
      if (is_small || step.op.as<ConvolutionWeightGradient>()) program.outputs.push_back(value);
    }
  }
  return plan_memory(program, {element_size, takes_pitch, [](const Step&, ValueId) { return false; }, arena_alignment});
}

class Lowering {
 public:
  Lowering(Program program, bool optimize, Lowered& lowered)
      : program_(std::move(program)),
        optimize_(optimize),
        first_postponed_(optimize ? postpone_batchable_steps(program_) : program_.steps.size()),
        output_count_(program_.outputs.size()),
        plan_(plan_with_own_places(program_)),
        lowered_(lowered),
        schedule_(lowered.schedule),
        arrays_(program_.values.size()) {}

  void run() {
    int64_t bytes = plan_.arena_bytes;
    for (const ValueId value : std::span(program_.outputs).subspan(output_count_)) {
      own_places_.push_back(bytes);
      const ValueInfo& info = program_.values[value];
      bytes += round_up(info.shape.elements() * static_cast<int64_t>(element_size(info.format)), arena_alignment);
    }
    arena_ = schedule_.allocate({bytes}, ChannelFormat::unorm8).address;
    lowered_.table = schedule_.allocate({std::ssize(program_.values), sizeof(uint64_t)}, ChannelFormat::unorm8);

    for (size_t index = 0; index < program_.steps.size(); ++index) {
      if (plan_.is_free[index]) continue;
      const Step& step = program_.steps[index];
      if (index >= first_postponed_ && join_batch(step)) continue;
      end_batch();
      add_alone(step);
    }
    end_batch();
    schedule_.finish();
  }

 private:
  void end_step(StepReport step) {
    lowered_.steps.push_back(std::move(step));
    lowered_.task_ends.push_back(schedule_.tasks.size());
  }

  void add_alone(const Step& step) {
    step_ = &step;
    algorithm_.clear();
    schedule_.begin_step(step.op.as<ConvolutionWeightGradient>() != nullptr);
    step.op.visit([&](const auto& op) { add(op); });
    end_step(report(program_, step, algorithm_));
  }

  bool join_batch(const Step& step) {
    const Batch::Member member{step.op.as<Elementwise>(), arrays(step.inputs), arrays(step.outputs)};
    if (!member.op || !std::ranges::all_of(member.operands, &Array::is_dense) ||
        !std::ranges::all_of(member.results, &Array::is_dense)) {
      return false;
    }
    if (!batch_.can_take(member)) end_batch();
    batch_.take(member);
    batched_.push_back(&step);
    return true;
  }

  void end_batch() {
    if (batched_.size() == 1) add_alone(*batched_[0]);
    if (batched_.size() > 1) {
      batch_.add_to(schedule_);
      StepReport whole = report(program_, *batched_[0], text(batched_.size(), " steps in one launch"));
      std::set<size_t> nodes(whole.nodes.begin(), whole.nodes.end());
      for (const Step* step : std::span(batched_).subspan(1)) {
        nodes.insert(step->nodes.begin(), step->nodes.end());
        whole.operations += program_.operations(*step);
      }
      whole.nodes.assign(nodes.begin(), nodes.end());
      end_step(whole);
    }
    batch_ = {};
    batched_.clear();
  }

  Array locate(ValueId value) {
    const ValueInfo& info = program_.values[value];
    const auto [space, index, offset, pitch] = plan_.locations[value];
    Array array{arena_, info.shape, info.format, pitch, arena_};
    array.version = next_version();
    const bool is_output = space == Location::Space::output;
    if (space == Location::Space::constant) {
      const ValueInfo& whole = program_.values[index];
      const Array constant = schedule_.constant(whole.constant, whole.version);
      array.address = array.position = constant.address;
      array.is_constant = true;
      if (index == value) array.version = constant.version;
    } else if (is_output && index >= output_count_) {
      array.address = array.position += own_places_[index - output_count_];
    } else if (space != Location::Space::arena) {
      // Each of the caller's arrays has a range of positions that no address falls in.
      constexpr int range_bits = 40;
      array.is_external = true;
      array.position = Array::indirect + ((index * 2 + is_output) << range_bits) + offset;
      array.address = Array::indirect | (lowered_.table.address + lowered_.slots.size() * sizeof(uint64_t));
      lowered_.slots.push_back({is_output, index, offset});
      return array;
    }
    array.address = array.position += offset;
    return array;
  }

  const Array& array(ValueId value) {
    if (!arrays_[value]) arrays_[value] = locate(value);
    return *arrays_[value];
  }
  std::vector<Array> arrays(const std::vector<ValueId>& values) {
    std::vector<Array> all;
    for (const ValueId value : values) all.push_back(array(value));
    return all;
  }
  const Array& input(size_t index) { return array(step_->inputs[index]); }
  const Array& output(size_t index = 0) { return array(step_->outputs[index]); }

  void add(const Convolution& op) {
    const std::vector<Array> inputs = arrays(step_->inputs);
    const auto [source, weights, bias, scale, residual] = op.operands<Array>(inputs);
    algorithm_ = add_convolution(schedule_, {op, source, weights, output(), bias, scale, residual}, !optimize_);
  }
  void add(const ConvolutionWeightGradient& op) {
    algorithm_ = add_convolution(schedule_, WeightGradientStep{op, input(0), input(1), output()}, !optimize_);
  }
  void add(const Pooling& op) { add_pooling(schedule_, op, input(0), output()); }
  void add(const MaxPoolingGradient& op) {
    add_max_pooling_gradient(schedule_, op.window, input(0), input(1), output());
  }
  void add(const Resample& op) { add_resample(schedule_, op, input(0), output()); }
  void add(const Moments&) { add_moments(schedule_, input(0), output(0), output(1)); }
  void add(const Random& op) { add_random(schedule_, op, input(0), output()); }
  void add(const Reshape& op) { add_copy(schedule_, input(0).reshaped(op.shape), output()); }

  void add(const Elementwise& op) {
    std::vector<Access> operands, results;
    for (const ValueId value : step_->inputs) {
      const ValueInfo& info = program_.values[value];
      operands.push_back(info.constant && info.shape.rank() == 0 ? Access::of(info.constant.floats()[0], op.shape)
                                                                 : Access::of(array(value), op.shape));
    }
    for (const ValueId value : step_->outputs) results.push_back(Access::of(array(value), op.shape));
    add_elementwise(schedule_, op, operands, results);
  }

  void add(const Gather& op) {
    add_copy(schedule_, op.view.shape, Access::of(input(0), op.view), Access::of(output(), op.view.shape));
  }

  void add(const Scatter& op) {
    add_copy(schedule_, op.shape, Access::of(op.fill, op.shape), Access::of(output(), op.shape));
    add_copy(schedule_, op.view.shape, Access::of(input(0), op.view.shape), Access::of(output(), op.view));
  }

  void add(const Concatenation& op) {
    const View whole{output().shape, output().strides()};
    int64_t start = 0;
    for (const ValueId value : step_->inputs) {
      const Shape& shape = program_.values[value].shape;
      const View part = whole.sliced(op.axis, start, shape[op.axis]);
      const View gap = whole.sliced(op.axis, start + shape[op.axis], op.room_for(shape) - shape[op.axis]);
      if (plan_.concatenated_into[value] != step_->outputs[0]) {
        add_copy(schedule_, shape, Access::of(array(value), shape), Access::of(output(), part));
      }
      if (gap.shape[op.axis] > 0) add_copy(schedule_, gap.shape, Access::of(0, gap.shape), Access::of(output(), gap));
      start += op.room_for(shape);
    }
  }

  /// The passes leave no other op.
  void add(const auto& op) { throw std::logic_error(op.describe() + " is not a primitive"); }

  Program program_;
  bool optimize_;
  size_t first_postponed_;
  size_t output_count_;
  MemoryPlan plan_;
  Lowered& lowered_;
  Schedule& schedule_;
  uint64_t arena_ = 0;
  std::vector<int64_t> own_places_;
  std::vector<std::optional<Array>> arrays_;
  const Step* step_ = nullptr;
  std::string algorithm_;
  Batch batch_;
  std::vector<const Step*> batched_;
};

}  // namespace

Lowered::Lowered(const Program& whole, bool optimize) {
  Program program = decompose(whole, [](const Program&, const Step&) { return false; });
  if (optimize) program = fuse_convolutions(program, [](const Formula&) { return true; });
  Lowering(fuse_elementwise(program, optimize), optimize, *this).run();
}

}  // namespace mpsnn::cuda
