#include "devices/cpu/schedule.h"

#include <chrono>

#include "core/memory.h"
#include "core/text.h"
#include "devices/device.h"

namespace mpsnn::cpu {
namespace {

bool takes_pitch(const Step& step, ValueId value);

/// Whether every step inside a Tiled one that touches an argument can take it with a pitch.
bool body_takes_pitch(const Tiled::Plan& plan, const Step& step, ValueId value) {
  const Program& body = *plan.whole;
  std::vector<ValueId> inner;
  for (size_t index = 0; index < step.inputs.size(); ++index) {
    if (step.inputs[index] == value) inner.push_back(body.inputs[index]);
  }
  for (size_t index = 0; index < step.outputs.size(); ++index) {
    if (step.outputs[index] != value) continue;
    if (plan.is_summed[index]) return false;
    inner.push_back(body.outputs[index]);
  }
  return std::ranges::all_of(body.steps, [&](const Step& part) {
    return std::ranges::all_of(inner, [&](ValueId own) {
      const bool touches = std::ranges::count(part.inputs, own) + std::ranges::count(part.outputs, own) > 0;
      return !touches || (!part.op.as<Reshape>() && takes_pitch(part, own));
    });
  });
}

bool takes_pitch(const Step& step, ValueId value) {
  if (const auto* tiled = step.op.as<Tiled>()) return body_takes_pitch(*tiled->plan, step, value);
  const bool is_weights = step.op.as<Convolution>() && value == step.inputs[1];
  const bool is_dense_result = step.op.as<ConvolutionWeightGradient>() || step.op.as<Scatter>();
  // These address their operand by its dense offsets.
  const bool is_viewed =
      (step.op.as<Gather>() && value == step.inputs[0]) || step.op.as<Moments>() || step.op.as<Random>();
  if (const auto* fused = step.op.as<Elementwise>()) {
    for (size_t index = 0; index < step.outputs.size(); ++index) {
      if (value == step.outputs[index] && fused->results[index].combine) return false;
    }
  }
  return !is_weights && !is_viewed && !(is_dense_result && value == step.outputs[0]);
}

bool may_overwrite(const Step& step, ValueId value) {
  if (const auto* fused = step.op.as<Elementwise>()) return fused->results.size() == 1 && !fused->results[0].combine;
  // Winograd, which needs more taps, may have to start again and so must leave its residual whole.
  const auto* convolution = step.op.as<Convolution>();
  return convolution && convolution->has_residual && convolution->window.taps() == 1 && value == step.inputs.back() &&
         std::ranges::count(step.inputs, value) == 1;
}

std::unique_ptr<Operator> make_any_operator(const Job& job) {
  return job.step.op.visit([&](const auto& op) -> std::unique_ptr<Operator> {
    if constexpr (requires { make_operator(op, job); }) {
      return make_operator(op, job);
    } else {
      throw std::logic_error(text("the CPU device was left with a ", op.describe(), " step"));
    }
  });
}

/// Rounds its one output where it lies.
std::unique_ptr<Operator> make_rounding(const Target& target, const ValueInfo& value, int64_t pitch) {
  const int64_t count = value.shape.elements(), channels = value.shape.rank() > 0 ? value.shape[-1] : 1;
  const bool is_dense = pitch == channels;
  const Split tasks = is_dense ? Split::among(target.threads, count, elements_per_task)
                               : Split::among(target.threads, count / channels, elements_per_task / channels);
  const Formula formula{Function::round_to_format, static_cast<float>(value.format)};
  const auto round = [=, kernel = (*target.kernels)[formula.function]](float* values, int64_t size) {
    kernel(formula, values, nullptr, nullptr, values, size);
  };
  return as_operator([=](const Frame& frame) {
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      if (is_dense) return round(frame.output().data + tasks.start(task), tasks.size(task));
      for (int64_t row = tasks.start(task); row < tasks.start(task + 1); ++row) round(frame.output()[row], channels);
    });
  });
}

}  // namespace

Shape Job::strides(ValueId value, const Shape& shape) const {
  const Shape& own = program.values[value].shape;
  Shape steps = broadcast_strides(own, shape);
  for (int axis = -own.rank(); axis < -1; ++axis) steps[axis] = steps[axis] / own[-1] * memory.locations[value].pitch;
  return steps;
}

Schedule::Schedule(const Program& program, const Target& target, std::span<const int64_t> pitches)
    : threads_(target.threads),
      input_count_(program.inputs.size()),
      argument_count_(input_count_ + program.outputs.size()) {
  const MemoryPlan memory =
      plan_memory(program, {[](ChannelFormat) { return sizeof(float); }, takes_pitch, may_overwrite}, pitches);
  require_memory(static_cast<double>(memory.arena_bytes));
  Scratch scratch;
  for (size_t index = 0; index < program.steps.size(); ++index) {
    if (memory.is_free[index]) continue;
    const Step& step = program.steps[index];
    Entry entry{make_any_operator({target, program, step, memory}), {}, {}, reports_.size()};
    for (const ValueId input : step.inputs) entry.inputs.push_back(bind(program, memory.locations[input]));
    for (const ValueId output : step.outputs) entry.outputs.push_back(bind(program, memory.locations[output]));
    scratch.cover(entry.op->scratch);
    reports_.insert(reports_.end(), entry.op->parts.begin(), entry.op->parts.end());
    if (entry.op->parts.empty()) reports_.push_back(report(program, step, entry.op->algorithm));
    const bool rounds = entry.op->rounds;
    entries_.push_back(std::move(entry));

    for (const ValueId output : step.outputs) {
      if (rounds || program.values[output].format == ChannelFormat::float32) continue;
      const Location& location = memory.locations[output];
      entries_.push_back({make_rounding(target, program.values[output], location.pitch),
                          {},
                          {bind(program, location)},
                          reports_.size() - 1});
    }
  }

  arena_start_ =
      aligned(static_cast<int64_t>((1 + argument_count_ + constants_.size()) * sizeof(float*) / sizeof(float)));
  shared_start_ = arena_start_ + aligned(memory.arena_bytes / static_cast<int64_t>(sizeof(float)));
  // Hardware prefetchers run on to the end of a page, and would pull in another thread's lines.
  constexpr int64_t page = 1024;
  threads_start_ = shared_start_ + aligned(scratch.shared);
  thread_floats_ = scratch.per_thread > 0 ? aligned(scratch.per_thread) + page : 0;
  floats_ = threads_start_ + threads_ * thread_floats_;
}

Binding Schedule::bind(const Program& program, const Location& location) {
  size_t base = 0;
  switch (location.space) {
    case Location::Space::arena: break;
    case Location::Space::input: base = 1 + location.index; break;
    case Location::Space::output: base = 1 + input_count_ + location.index; break;
    case Location::Space::constant:
      const auto [entry, is_new] = constant_bases_.emplace(location.index, 1 + argument_count_ + constants_.size());
      if (is_new) constants_.push_back(program.values[location.index].constant);
      base = entry->second;
  }
  return {base, location.offset / static_cast<int64_t>(sizeof(float)), location.pitch};
}

void Schedule::run(float* memory, Clock clock) const {
  float** const bases = arguments(memory) - 1;
  bases[0] = memory + arena_start_;
  std::ranges::transform(constants_, bases + 1 + argument_count_,
                         [](const Tensor& constant) { return static_cast<float*>(constant.data()); });
  const Workers workers{threads_, memory + shared_start_, {memory + threads_start_, thread_floats_}};
  for (const Entry& entry : entries_) {
    if (entry.report >= clock.nanoseconds.size()) {
      entry.op->run({workers, bases, entry.inputs.data(), entry.outputs.data(), {}});
      continue;
    }
    const auto start = std::chrono::steady_clock::now();
    entry.op->run({workers,
                   bases,
                   entry.inputs.data(),
                   entry.outputs.data(),
                   {clock.nanoseconds.subspan(entry.report), clock.share}});
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (entry.op->parts.empty())
      clock.nanoseconds[entry.report] += static_cast<int64_t>(taken.count() * 1e9 * clock.share);
  }
}

}  // namespace mpsnn::cpu
