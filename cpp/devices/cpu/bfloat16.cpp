// Direct convolution by bfloat16 dot products. Two neighbouring channels of 16 bits take the place of one float, so
// after narrowing the source and the weights, it is the direct algorithm on half the channels with another product.

#include "core/memory.h"
#include "devices/cpu/costs.h"

namespace mpsnn::cpu {
namespace {

class Bfloat16 final : public Algorithm {
 public:
  Bfloat16(const Correlation& problem, const Correlation& paired, const Target& target)
      : kernels_(*target.kernels), problem_(problem), channels_(problem.groups * problem.inputs) {
    kernels_.multiply = kernels_.multiply_pairs;
    direct_ = make_direct(paired, {&kernels_, target.threads, target.optimize});
    const int64_t pixels = problem.images * problem.window.rows.source * problem.window.columns.source;
    narrowings_ = Split::among(target.threads, pixels, 2 * elements_per_task / channels_);
    name = "direct bfloat16";
    packed_floats = direct_->packed_floats;
    scratch = {pixels * channels_ / 2, direct_->scratch.per_thread};
  }

  bool pack(const Workers& workers, Weights weights, float* packed) const override {
    const int64_t outputs = problem_.groups * problem_.outputs, count = problem_.weights.output;
    const auto memory = allocate(outputs * count / 2 * sizeof(float));
    const Rows pairs{static_cast<float*>(memory.get()), count / 2};
    std::vector<float> row(count);
    for (int64_t output = 0; output < outputs; ++output) {
      const Formula scaling{Function::linear, weights.scale ? weights.scale[output] : 1};
      const Formula rounding{Function::round_to_format, static_cast<float>(ChannelFormat::bfloat16)};
      kernels_[scaling.function](scaling, weights.values + output * count, nullptr, nullptr, row.data(), count);
      kernels_[rounding.function](rounding, row.data(), nullptr, nullptr, row.data(), count);
      kernels_.narrow(ChannelFormat::bfloat16, row.data(), pairs[output], count);
    }
    return direct_->pack(workers, {pairs.data, nullptr}, packed);
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    const Rows pairs{workers.shared, channels_ / 2};
    workers.for_each(narrowings_.count, [&](int64_t task, float*) {
      const int64_t together = source.pitch == channels_ ? narrowings_.size(task) : 1;
      for (int64_t pixel = narrowings_.start(task); pixel < narrowings_.start(task + 1); pixel += together) {
        kernels_.narrow(ChannelFormat::bfloat16, source[pixel], pairs[pixel], together * channels_);
      }
    });
    return direct_->run(workers, pairs, weights, destination);
  }

 private:
  Kernels kernels_;
  Correlation problem_;
  int64_t channels_;
  std::unique_ptr<Algorithm> direct_;
  Split narrowings_;
};

}  // namespace

std::unique_ptr<Algorithm> make_bfloat16(const Correlation& problem, const Target& target) {
  const Kernels& kernels = *target.kernels;
  if (!kernels.multiply_pairs || problem.inputs % 2 != 0) return nullptr;
  const Correlation paired =
      Correlation::of(problem.window, problem.images, problem.groups, problem.inputs / 2, problem.outputs);
  const double narrowing =
      2.0 * static_cast<double>(problem.pixels() * problem.groups * problem.inputs) / kernels.lanes;
  if (direct_cycles(paired, kernels) + narrowing >= estimate_cycles(problem, kernels)) return nullptr;
  return std::make_unique<Bfloat16>(problem, paired, target);
}

}  // namespace mpsnn::cpu
