#include <cmath>
#include <numeric>
#include <unordered_map>

#include "core/brief_lock.h"
#include "core/memory.h"
#include "devices/cpu/costs.h"

namespace mpsnn::cpu {
namespace {

Activation activation_of(const Formula& neuron, ChannelFormat format) {
  const auto [function, a, b, c] = neuron;
  if (function == Function::clamp) return {true, 1, a, b, {}, format};
  if (function != Function::relu && function != Function::relun) return {.neuron = neuron, .format = format};
  const float most = function == Function::relun ? b : INFINITY;
  return a == 0 ? Activation{true, 1, 0, most, {}, format} : Activation{true, a, -INFINITY, most, {}, format};
}

/// One axis of one phase of a transposed convolution: the results at `phase`, `phase + stride`, and so on.
struct PhaseAxis {
  WindowAxis window;
  /// The forward tap that its first tap is, and the step to the next, which runs backwards.
  int64_t first_tap = 0, tap_step = 0;

  PhaseAxis(const WindowAxis& forward, int64_t phase) {
    // Tap j joins result i to source pixel (i + before - j * dilation) / stride, where that is whole.
    const int64_t common = std::gcd(forward.stride, forward.dilation), reach = phase + forward.before;
    window = {forward.result, ceil_divide(forward.source - phase, forward.stride), 0, 1, forward.dilation / common};
    tap_step = -forward.stride / common;
    for (int64_t tap = 0; tap < forward.taps; ++tap) {
      if ((reach - tap * forward.dilation) % forward.stride != 0) continue;
      ++window.taps;
      first_tap = tap;
      window.before = (tap * forward.dilation - reach) / forward.stride;
    }
  }
};

std::vector<Correlation> correlations(const Convolution& op, const Shape& source, const Shape& weights) {
  const Correlation forward = Correlation::of(op.window, source[0], op.groups, weights[3], weights[0] / op.groups);
  if (!op.transposed) return {forward};
  const auto& [rows, columns] = op.window;
  const auto& steps = forward.weights;
  std::vector<Correlation> phases;
  for (int64_t y = 0; y < std::min(rows.stride, rows.source); ++y) {
    for (int64_t x = 0; x < std::min(columns.stride, columns.source); ++x) {
      const PhaseAxis down(rows, y), across(columns, x);
      phases.push_back(
          {{down.window, across.window},
           source[0],
           op.groups,
           forward.outputs,
           forward.inputs,
           {down.first_tap * steps.row + across.first_tap * steps.column, steps.group, steps.input,
            down.tap_step * steps.row, across.tap_step * steps.column, steps.output},
           {y * columns.source + x, rows.source * columns.source, rows.stride * columns.source, columns.stride}});
    }
  }
  return phases;
}

/// Packed weights by what they were made from, for as long as any executable uses them.
std::shared_ptr<void> shared_packing(uint64_t key, const std::function<std::shared_ptr<void>()>& pack) {
  static std::unordered_map<uint64_t, std::weak_ptr<void>> packings;
  static size_t sweep_at = 64;
  {
    const auto lock = brief_lock();
    if (const auto found = packings[key].lock()) return found;
  }
  const std::shared_ptr<void> packed = pack();
  const auto lock = brief_lock();
  packings[key] = packed;
  if (packings.size() >= sweep_at) {
    std::erase_if(packings, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * packings.size() + 64;
  }
  return packed;
}

/// Workers with scratch memory of their own, for work that no schedule has planned.
struct UnplannedWorkers : Workers {
  UnplannedWorkers(const Algorithm& algorithm, int count)
      : Workers{count, nullptr, {nullptr, aligned(algorithm.scratch.per_thread)}},
        memory(allocate(count * scratch.pitch * sizeof(float))) {
    scratch.data = static_cast<float*>(memory.get());
  }

  std::shared_ptr<void> memory;
};

/// Null if the algorithm refuses the weights.
std::shared_ptr<void> pack_now(const Algorithm& algorithm, const Workers& workers, Weights weights, Slabs& slabs) {
  const auto packed = slabs.take(algorithm.packed_floats * sizeof(float));
  return algorithm.pack(workers, weights, static_cast<float*>(packed.get())) ? packed : nullptr;
}

std::shared_ptr<void> pack_constants(const Algorithm& algorithm, const Correlation& problem, const Target& target,
                                     const ValueInfo& weights, const ValueInfo* scale) {
  uint64_t key = mix(mix(weights.version, scale ? scale->version : 0),
                     std::hash<std::string>()(algorithm.name + target.kernels->name));

  const auto& steps = problem.weights;
  for (const int64_t number :
       {problem.window.rows.stride, problem.groups, problem.inputs, problem.outputs, problem.window.rows.taps,
        problem.window.columns.taps, steps.offset, steps.output, steps.row, steps.column, steps.input}) {
    key = mix(key, number);
  }
  return shared_packing(key, [&] {
    return pack_now(algorithm, UnplannedWorkers(algorithm, target.threads),
                    {weights.constant.floats().data(), scale ? scale->constant.floats().data() : nullptr},
                    *target.slabs);
  });
}

/// `may_refuse` admits the algorithms that look at the weights, and do not take all.
std::unique_ptr<Algorithm> choose_algorithm(const Correlation& problem, const Target& target, bool is_fixed,
                                            bool is_bfloat16, bool may_refuse) {
  if (problem.is_depthwise()) return make_depthwise(problem, target);
  if (!target.optimize) return make_direct(problem, target, !is_fixed);
  if (auto paired = is_bfloat16 ? make_bfloat16(problem, target) : nullptr) return paired;
  if (auto sparse = may_refuse ? make_sparse(problem, target) : nullptr) return sparse;
  if (auto merged = make_merged_groups(problem, target)) return merged;
  const Method method = choose_method(problem, *target.kernels, !is_fixed, may_refuse);
  if (method.transform) return make_winograd(problem, target, *method.transform, !is_fixed, method.crosses);
  return method.crosses ? make_crossed(problem, target) : make_direct(problem, target, !is_fixed);
}

class ConvolutionOperator final : public Operator {
 public:
  ConvolutionOperator(const Convolution& op, const Job& job)
      : target_(job), activation_(activation_of(op.neuron, job.output().format)) {
    std::vector<size_t> positions(job.step.inputs.size());
    std::iota(positions.begin(), positions.end(), 0);
    operands_ = op.operands<size_t>(positions);
    const ValueInfo &weights = job.input(1), *scale = operands_.scale ? &job.input(*operands_.scale) : nullptr;
    const bool is_fixed = weights.constant && (!scale || scale->constant);
    const bool is_bfloat16 = job.input().format == ChannelFormat::bfloat16 &&
                             job.output().format == ChannelFormat::bfloat16 && is_fixed && !op.transposed;
    rounds = true;
    for (const Correlation& problem : correlations(op, job.input().shape, weights.shape)) {
      Phase& phase = phases_.emplace_back(problem, nullptr, nullptr);
      for (const bool may_refuse : {is_fixed, false}) {
        phase.algorithm = choose_algorithm(problem, job, is_fixed, is_bfloat16, may_refuse);
        if (is_fixed) phase.packed = pack_constants(*phase.algorithm, problem, job, weights, scale);
        if (phase.packed || !is_fixed) break;
      }
      const Algorithm& chosen = *phase.algorithm;
      algorithm = chosen.name;
      scratch.cover({is_fixed || chosen.packs_as_it_runs ? chosen.scratch.shared : chosen.packed_floats,
                     chosen.scratch.per_thread});
    }
  }

  void run(const Frame& frame) const override {
    const auto optional = [&](std::optional<size_t> index) { return index ? frame.input(*index) : Rows{}; };
    Weights weights{frame.input(1).data, optional(operands_.scale).data};
    const Destination destination{frame.output(), optional(operands_.residual), optional(operands_.bias).data,
                                  &activation_};
    for (const auto& [problem, chosen, packed] : phases_) {
      weights.packed = packed ? static_cast<float*>(packed.get()) : chosen->packs_as_it_runs ? nullptr : frame.shared;
      if (!packed && weights.packed) chosen->pack(frame, weights, frame.shared);
      if (!chosen->run(frame, frame.input(), weights, destination))
        run_directly(problem, frame.input(), weights, destination);
    }
  }

 private:
  struct Phase {
    Phase(const Correlation& problem, std::unique_ptr<Algorithm> algorithm, std::shared_ptr<void> packed)
        : problem(problem), algorithm(std::move(algorithm)), packed(std::move(packed)) {}

    Correlation problem;
    std::unique_ptr<Algorithm> algorithm;
    /// Null if the weights change from run to run.
    std::shared_ptr<void> packed;
  };

  /// Keeps a NaN or an infinity to the windows that cover it. This is rare, so it plans nothing ahead.
  void run_directly(const Correlation& problem, Rows source, Weights weights, const Destination& destination) const {
    const auto direct = make_direct(problem, target_);
    const UnplannedWorkers workers(*direct, target_.threads);
    Slabs slabs;
    const auto packed = pack_now(*direct, workers, weights, slabs);
    weights.packed = static_cast<float*>(packed.get());
    direct->run(workers, source, weights, destination);
  }

  Target target_;
  Activation activation_;
  Convolution::Operands<size_t> operands_;
  std::vector<Phase> phases_;
};

}  // namespace

std::unique_ptr<Operator> make_operator(const Convolution& op, const Job& job) {
  return std::make_unique<ConvolutionOperator>(op, job);
}

std::unique_ptr<Operator> make_operator(const ConvolutionWeightGradient& op, const Job& job) {
  const Shape& weights = job.output().shape;
  const Correlation problem =
      Correlation::of(op.window, job.input().shape[0], op.groups, weights[3], weights[0] / op.groups);
  std::shared_ptr<const GradientAlgorithm> chosen = job.optimize ? make_winograd_gradient(problem, job) : nullptr;
  if (!chosen)
    chosen = problem.is_depthwise() ? make_depthwise_gradient(problem, job) : make_direct_gradient(problem, job);

  // Parts are fixed when compiling and added in order, so every run gives the same bits.
  const int64_t count = weights.elements();
  const Split sums = Split::among(job.threads, count, elements_per_task);
  const auto run = [=, add = (*job.kernels)[Function::add]](const Frame& frame) {
    const auto part_sum = [&](int64_t part) {
      return part == 0 ? frame.output().data : frame.shared + (part - 1) * aligned(count);
    };
    frame.for_each(chosen->parts * chosen->pieces, [&](int64_t task, float* scratch) {
      const int64_t part = task / chosen->pieces;
      chosen->run(frame.input(0), frame.input(1), part, task % chosen->pieces, scratch, part_sum(part));
    });
    frame.for_each(chosen->parts > 1 ? sums.count : 0, [&](int64_t task, float*) {
      float* const total = part_sum(0) + sums.start(task);
      for (int64_t part = 1; part < chosen->parts; ++part)
        add({}, total, part_sum(part) + sums.start(task), nullptr, total, sums.size(task));
    });
  };
  auto gradient = as_operator(run, {(chosen->parts - 1) * aligned(count), chosen->scratch_floats});
  gradient->algorithm = chosen->name;
  return gradient;
}

}  // namespace mpsnn::cpu
