#include "devices/probation.h"

#include <cmath>

#include "core/text.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace mpsnn {
namespace {

/// The difference allowed, relative to an array's root mean square. Rounding alone can move a ReLU's kink or a pool's
/// maximum to another element, so these are loose; a misplaced window or channel is far outside them.
constexpr double float32_tolerance = 5e-3, narrow_tolerance = 0.1;
/// A result this much smaller than the largest may be all rounding error, like the gradient of a bias before a
/// normalization.
constexpr double noise_floor = 1e-2;
/// In a 16-bit format, a device may also be off by this many times what rounding costs the CPU.
constexpr double rounding_allowance = 8;

/// Runs a program for some of its values, as float32.
std::vector<Tensor> values_on(Device& device, const Program& program, std::span<const ValueId> values,
                              Executable::Tensors inputs) {
  Rewriter rewriter(program);
  for (const Step& step : program.steps) rewriter.copy(step);
  std::vector<Value> outputs;
  std::vector<Tensor> results;
  for (const ValueId value : values) {
    outputs.push_back(rewriter.builder.stored_as(rewriter[value], ChannelFormat::float32));
    results.push_back(Tensor::empty(program.values[value].shape));
  }
  device.compile(simplify(rewriter.finish(outputs)))->run(inputs, results);
  return results;
}

/// The same steps, with every result kept in float32.
Program unrounded(Program program) {
  for (const Step& step : program.steps) {
    const ChannelFormat format = step.op.as<Reshape>() ? program.values[step.inputs[0]].format : ChannelFormat::float32;
    for (const ValueId output : step.outputs) program.values[output].format = format;
  }
  return program;
}

/// The root mean square of `actual - expected`, over the elements where `expected` is finite.
double distance(const Tensor& actual, const Tensor& expected) {
  const std::span<const float> x = actual.floats(), y = expected.floats();
  double total = 0;
  for (size_t index = 0; index < y.size(); ++index) {
    if (std::isfinite(y[index])) total += std::pow(static_cast<double>(x[index]) - y[index], 2);
  }
  return std::sqrt(total / static_cast<double>(y.size()));
}

struct Comparison {
  /// The first value that differs, as a position in those compared, and by how much.
  std::optional<size_t> position;
  double difference = 0, size = 0;
  /// Devices spread NaN and infinity differently, so a difference proves nothing where the CPU meets them.
  bool is_finite = true;
};

Comparison compare_devices(Device& device, Device& cpu, const Program& program, std::span<const ValueId> values,
                           Executable::Tensors inputs) {
  const bool is_narrow = std::ranges::any_of(program.steps, [&](const Step& step) {
    return !step.op.as<Reshape>() && program.values[step.outputs[0]].format != ChannelFormat::float32;
  });
  const std::vector<Tensor> actual = values_on(device, program, values, inputs);
  const std::vector<Tensor> expected = values_on(cpu, program, values, inputs);
  const std::vector<Tensor> precise = is_narrow ? values_on(cpu, unrounded(program), values, inputs) : expected;

  Comparison comparison;
  std::vector<double> sizes;
  for (const Tensor& tensor : expected) {
    comparison.is_finite &= std::ranges::all_of(tensor.floats(), [](float number) { return std::isfinite(number); });
    sizes.push_back(distance(Tensor::filled(tensor.shape(), 0), tensor));
  }
  const double tolerance = is_narrow ? narrow_tolerance : float32_tolerance;
  const double floor = noise_floor * std::ranges::max(sizes);
  for (size_t index = 0; index < values.size(); ++index) {
    const double difference = distance(actual[index], expected[index]);
    const double rounding = distance(precise[index], expected[index]);
    if (difference <= tolerance * (sizes[index] + floor) + rounding_allowance * rounding) continue;
    return {index, difference, sizes[index], comparison.is_finite};
  }
  return comparison;
}

}  // namespace

/// Runs on the device for as long as that is trusted, and afterwards on the CPU.
class Probation::Watched final : public Executable {
 public:
  Watched(std::shared_ptr<Probation> owner, Program program, std::optional<Trial> trial)
      : owner_(std::move(owner)), program_(std::move(program)), trial_(std::move(trial)) {
    try {
      on_device_ = owner_->device_->compile(program_);
    } catch (const Unsupported& reason) {
      owner_->fall_back(reason);
    }
  }

  void run(Tensors inputs, Tensors outputs) const override { start(inputs, outputs)(); }
  std::function<void()> start(Tensors inputs, Tensors outputs) const override {
    return attempt(inputs, [&](const Executable& executable) { return executable.start(inputs, outputs); });
  }
  std::vector<StepReport> profile(Tensors inputs, Tensors outputs) const override {
    return attempt(inputs, [&](const Executable& executable) { return executable.profile(inputs, outputs); });
  }
  std::vector<StepReport> steps() const override { return (owner_->has_failed_ ? on_cpu() : *on_device_).steps(); }

 private:
  template <class Action>
  std::invoke_result_t<Action, const Executable&> attempt(Tensors inputs, const Action& action) const {
    if (owner_->has_failed_) return action(on_cpu());
    require_own_process();
    try {
      if (trial_ && !trial_->verdict->is_in) owner_->verify(*trial_, inputs);
      return action(*on_device_);
    } catch (const Unsupported& reason) {
      owner_->fall_back(reason);
      return action(on_cpu());
    }
  }

  const Executable& on_cpu() const {
    std::lock_guard lock(mutex_);
    if (!on_cpu_) on_cpu_ = owner_->cpu_->compile(program_);
    return *on_cpu_;
  }

  const std::shared_ptr<Probation> owner_;
  const Program program_;
  const std::optional<Trial> trial_;
  std::unique_ptr<Executable> on_device_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Executable> on_cpu_;
};

Probation::Probation(std::shared_ptr<Device> device, const GraphOptions& options)
    : device_(std::move(device)),
      cpu_(cpu::backend.make(options)),
      may_fall_back_(options.device == "auto"),
      verifies_(options.verify) {}

std::unique_ptr<Executable> Probation::compile(Program program, std::optional<Trial> trial) {
  if (has_failed_) return cpu_->compile(std::move(program));
  require_own_process();
  return std::make_unique<Watched>(shared_from_this(), std::move(program), std::move(trial));
}

void Probation::verify(const Trial& trial, Executable::Tensors inputs) const {
  const Program& program = trial.program;
  std::vector<Tensor> cut;
  for (const ValueId input : program.inputs) {
    const Tensor& whole = trial.uses_counter && input == program.inputs.back() ? inputs.back() : inputs[cut.size()];
    cut.emplace_back(whole.memory(), program.values[input].shape, whole.format());
  }
  const Comparison results = compare_devices(*device_, *cpu_, program, program.outputs, cut);
  if (!results.position) trial.verdict->is_in = true;
  if (!results.position || !results.is_finite) return;

  // Keeping every value stops fusion, so the difference may show only in the results.
  std::vector<ValueId> values;
  for (const Step& step : program.steps) values.push_back(step.outputs[0]);
  const Comparison steps = compare_devices(*device_, *cpu_, program, values, cut);
  const Comparison& first = steps.position ? steps : results;
  const Step& step = *program.producer(steps.position ? values[*steps.position] : program.outputs[*results.position]);
  throw Unsupported(text(subject_of(program, step), ": ", step.op.describe(), " on \"", device_->name(),
                         "\" differs from the CPU by ", first.difference, ", in values of about ", first.size,
                         "; please report this with the output of `python -m mpsnn doctor`"));
}

void Probation::fall_back(const Unsupported& reason) {
  if (!may_fall_back_) throw reason;
  if (!has_failed_.exchange(true)) warn(text("using the CPU instead of \"", device_->name(), "\": ", reason.what()));
}

}  // namespace mpsnn
