// Groups of a few channels fill few lanes. Several of them are one wider group whose weights are zero off the diagonal,
// which takes no more multiplications of whole vectors, and has all of Winograd's gain.

#include <cmath>
#include <numeric>

#include "core/text.h"
#include "devices/cpu/costs.h"

namespace mpsnn::cpu {
namespace {

Correlation merged(const Correlation& problem, int64_t count) {
  Correlation wide = Correlation::of(problem.window, problem.images, problem.groups / count, problem.inputs * count,
                                     problem.outputs * count);
  wide.results = problem.results;
  return wide;
}

class MergedGroups final : public Algorithm {
 public:
  MergedGroups(const Correlation& problem, int64_t count, const Target& target)
      : kernels_(*target.kernels), problem_(problem), wide_(merged(problem, count)), count_(count) {
    const WinogradKernels* const transform = choose_method(wide_, kernels_, false, false).transform;
    inner_ = transform ? make_winograd(wide_, target, *transform, false, false) : make_direct(wide_, target);
    name = text(inner_->name, ", ", count, " groups as one");
    packed_floats = inner_->packed_floats;
    scratch = inner_->scratch;
    // Winograd notices by itself.
    const int64_t pixels = transform ? 0 : problem.images * problem.window.rows.source * problem.window.columns.source;
    checks_ = Split::at_most(pixels, ceil_divide(4 * elements_per_task, problem.groups * problem.inputs));
    scratch.cover({0, checks_.longest()});
  }

  bool pack(const Workers& workers, Weights weights, float* packed) const override {
    const auto &from = problem_.weights, &to = wide_.weights;
    std::vector<float> diagonal(wide_.groups * to.group);
    for (int64_t group = 0; group < problem_.groups; ++group) {
      float* const own = diagonal.data() + group * problem_.outputs * to.output + group % count_ * problem_.inputs;
      for (int64_t tap = 0; tap < problem_.window.taps(); ++tap) {
        const auto [row, column] = std::div(tap, problem_.window.columns.taps);
        float* const given = weights.values + problem_.single_tap(row, column).weights.offset + group * from.group;
        kernels_.copy({given, from.output, from.input}, {own + tap * to.column, to.output, 1}, problem_.outputs,
                      problem_.inputs);
      }
    }
    return inner_->pack(workers, {diagonal.data(), weights.scale}, packed);
  }

  /// The zeros would carry a NaN or an infinity into the other groups.
  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    std::atomic<bool> is_finite = true;
    workers.for_each(checks_.total > 0 ? checks_.count : 0, [&](int64_t task, float* sums) {
      const int64_t count = checks_.size(task);
      kernels_.reduce_rows(Combine::sum, source.from(checks_.start(task)), count, problem_.groups * problem_.inputs,
                           sums);
      if (!std::isfinite(std::reduce(sums, sums + count))) is_finite = false;
    });
    return is_finite && inner_->run(workers, source, weights, destination);
  }

 private:
  const Kernels& kernels_;
  Correlation problem_, wide_;
  int64_t count_;
  std::unique_ptr<Algorithm> inner_;
  Split checks_;
};

}  // namespace

std::unique_ptr<Algorithm> make_merged_groups(const Correlation& problem, const Target& target) {
  constexpr int64_t most_channels = 64;
  if (problem.window.taps() == 0) return nullptr;
  const auto cycles = [&](int64_t count) { return estimate_cycles(merged(problem, count), *target.kernels); };
  int64_t best = 1;
  for (int64_t count = 2; count <= problem.groups && count * std::max(problem.inputs, problem.outputs) <= most_channels;
       ++count) {
    if (problem.groups % count == 0 && cycles(count) < 0.9 * cycles(best)) best = count;
  }
  return best > 1 ? std::make_unique<MergedGroups>(problem, best, target) : nullptr;
}

}  // namespace mpsnn::cpu
