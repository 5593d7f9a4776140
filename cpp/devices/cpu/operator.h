#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>

#include "core/memory.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/thread_pool.h"
#include "mpsnn/graph.h"
#include "passes/memory_plan.h"

namespace mpsnn::cpu {

/// What a program is compiled for.
struct Target {
  const Kernels* kernels;
  int threads;
  bool optimize;
  /// For packed weights. It lasts only while the program is compiled.
  Slabs* slabs = nullptr;
};

/// The floats of working memory that a step needs: for itself, and for each of its threads.
struct Scratch {
  int64_t shared = 0, per_thread = 0;

  void cover(const Scratch& other) {
    shared = std::max(shared, other.shared);
    per_thread = std::max(per_thread, other.per_thread);
  }
};

/// Keeps each part of a scratch area on cache lines of its own.
constexpr int64_t aligned(int64_t floats) { return round_up(floats, 16); }

/// `total` items cut into `count` runs of nearly equal length.
struct Split {
  int64_t total = 0, count = 1;

  /// Into as few runs as keep each within `most` items.
  static Split at_most(int64_t total, int64_t most) {
    return {total, std::max<int64_t>(ceil_divide(total, std::max<int64_t>(most, 1)), 1)};
  }
  /// Into enough runs to keep the threads level, while each holds at least `least` items.
  static Split among(int threads, int64_t total, int64_t least) {
    return {total, std::clamp<int64_t>(total / std::max<int64_t>(least, 1), 1, threads > 1 ? 4 * threads : 1)};
  }

  int64_t start(int64_t run) const { return total / count * run + std::min(run, total % count); }
  int64_t size(int64_t run) const { return total / count + (run < total % count); }
  int64_t longest() const { return size(0); }
};

/// The fewest elements of simple work that are worth handing to another thread.
inline constexpr int64_t elements_per_task = 8192;

/// The threads of a run, with their working memory.
struct Workers {
  int threads;
  float* shared;
  Rows scratch;

  Workers at_most(int count) const { return {std::min(threads, count), shared, scratch}; }

  /// Calls `body(task, scratch)`, with the scratch area of the thread that runs the task.
  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    parallel_for(threads, count, [&](int64_t task, int thread) { body(task, scratch[thread]); });
  }
};

/// A value's place: an offset from one of a run's base addresses.
struct Binding {
  size_t base;
  int64_t offset, pitch;
};

/// Where a profiled run adds its times. It is empty in an ordinary run.
struct Clock {
  /// One for each report.
  std::span<std::atomic<int64_t>> nanoseconds;
  /// Less than 1 in a tile that runs beside others.
  double share = 1;
};

/// One step's operands during one run.
class Frame : public Workers {
 public:
  Frame(const Workers& workers, float* const* bases, const Binding* inputs, const Binding* outputs, Clock clock)
      : Workers(workers), clock(clock), bases_(bases), inputs_(inputs), outputs_(outputs) {}

  /// Starts at this step's first report.
  const Clock clock;

  Rows input(size_t index = 0) const { return at(inputs_[index]); }
  Rows output(size_t index = 0) const { return at(outputs_[index]); }

 private:
  Rows at(const Binding& binding) const { return {bases_[binding.base] + binding.offset, binding.pitch}; }

  float* const* bases_;
  const Binding *inputs_, *outputs_;
};

/// A step, ready to run.
class Operator {
 public:
  virtual ~Operator() = default;
  virtual void run(const Frame& frame) const = 0;

  Scratch scratch;
  std::string algorithm;
  /// Whether it rounds its results to their formats, rather than leave that to a pass after it.
  bool rounds = false;
  /// The reports of the steps inside it, if it has any. It then times those itself.
  std::vector<StepReport> parts;
};

/// What an operator is made from.
struct Job : Target {
  const Program& program;
  const Step& step;
  const MemoryPlan& memory;

  const ValueInfo& input(size_t index = 0) const { return program.values[step.inputs[index]]; }
  const ValueInfo& output(size_t index = 0) const { return program.values[step.outputs[index]]; }
  /// The steps that walk a value where it lies, as if it had been broadcast to `shape`.
  Shape strides(ValueId value, const Shape& shape) const;
};

// One for each primitive.
std::unique_ptr<Operator> make_operator(const Convolution& op, const Job& job);
std::unique_ptr<Operator> make_operator(const ConvolutionWeightGradient& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Elementwise& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Pooling& op, const Job& job);
std::unique_ptr<Operator> make_operator(const MaxPoolingGradient& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Resample& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Moments& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Softmax& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Random& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Gather& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Scatter& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Concatenation& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Reshape& op, const Job& job);
std::unique_ptr<Operator> make_operator(const Tiled& op, const Job& job);

/// An operator that is no more than a function.
template <class Function>
std::unique_ptr<Operator> as_operator(Function function, Scratch scratch = {}) {
  struct Simple final : Operator {
    explicit Simple(Function own) : function(std::move(own)) {}
    void run(const Frame& frame) const override { function(frame); }
    Function function;
  };
  auto simple = std::make_unique<Simple>(std::move(function));
  simple->scratch = scratch;
  return simple;
}

}  // namespace mpsnn::cpu
