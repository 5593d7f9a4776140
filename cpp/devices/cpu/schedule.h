#pragma once

#include <unordered_map>

#include "devices/cpu/operator.h"

namespace mpsnn::cpu {

/// A program of primitives as a list of operators over planned memory. Every value is held as float32.
class Schedule {
 public:
  /// `pitches` has one for each input and then each output, if they are not all dense.
  Schedule(const Program& program, const Target& target, std::span<const int64_t> pitches = {});

  /// The working memory that a run needs.
  int64_t floats() const { return floats_; }
  /// Where a run expects the address of each input, and then of each output, within its working memory.
  float** arguments(float* memory) const { return reinterpret_cast<float**>(memory) + 1; }
  void run(float* memory, Clock clock) const;

  const std::vector<StepReport>& reports() const { return reports_; }

 private:
  struct Entry {
    std::unique_ptr<Operator> op;
    std::vector<Binding> inputs, outputs;
    /// The position of its report, which it shares with the step that it rounds for.
    size_t report;
  };

  Binding bind(const Program& program, const Location& location);

  int threads_;
  std::vector<Entry> entries_;
  std::vector<StepReport> reports_;
  /// The base addresses are the arena, the arguments, then these.
  std::vector<Tensor> constants_;
  std::unordered_map<size_t, size_t> constant_bases_;
  size_t input_count_, argument_count_;
  int64_t arena_start_, shared_start_, threads_start_, thread_floats_, floats_;
};

}  // namespace mpsnn::cpu
