// A fully connected layer on one image takes as long as reading its weights. After a ReLU many of its inputs are zero,
// and their weights need not be read.

#include <cmath>

#include "devices/cpu/window_table.h"

namespace mpsnn::cpu {
namespace {

class Sparse final : public Algorithm {
 public:
  Sparse(const Correlation& problem, const Target& target)
      : kernels_(*target.kernels),
        problem_(problem),
        table_(problem, false),
        panels_(problem.outputs, SparseTerm::vectors * kernels_.lanes),
        terms_(problem.window.taps() * problem.inputs),
        runs_{panels_.count,
              std::min<int64_t>(threads_for(4 * problem.multiply_adds(), target.threads), panels_.count)} {
    name = "sparse";
    packed_floats = panels_.count * terms_ * panels_.width;
    scratch.per_thread = panels_.width + table_.floats(1) + terms_ * int64_t{sizeof(SparseTerm) / sizeof(float)};
  }

  /// Zero times a weight that is not finite is not zero.
  bool pack(const Workers& workers, Weights weights, float* packed) const override {
    std::atomic<bool> is_finite = true;
    workers.for_each(panels_.count, [&](int64_t panel, float*) {
      const Rows own{packed + panel * terms_ * panels_.width, 0};
      pack_panel(kernels_, problem_, weights, 0, panels_, panel, 0, problem_.inputs, own.data);
      float sum = 0;
      kernels_.reduce_rows(Combine::sum, own, 1, terms_ * panels_.width, &sum);
      if (!std::isfinite(sum)) is_finite = false;
    });
    return is_finite;
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    workers.for_each(runs_.count, [&](int64_t run, float* sums) {
      const Product window = table_.product(source, 0, 1, destination, sums + panels_.width);
      auto* const terms = reinterpret_cast<SparseTerm*>(sums + panels_.width + table_.floats(1));
      int64_t count = 0;
      for (int64_t tap = 0; tap < window.segments; ++tap) {
        const float* const pixel = window.left_table ? window.left_table[tap] : window.left;
        for (int64_t input = 0; input < window.depth; ++input) {
          terms[count] = {pixel[input], static_cast<int32_t>(tap * window.depth + input)};
          count += pixel[input] != 0;
        }
      }
      for (int64_t panel = runs_.start(run); panel < runs_.start(run + 1); ++panel) {
        kernels_.multiply_sparse(terms, count, weights.packed + panel * terms_ * panels_.width, sums);
        finish(window, panel, sums);
      }
    });
    return true;
  }

 private:
  /// A product with 1 adds the bias and the residual, and applies the neuron.
  void finish(const Product& window, int64_t panel, const float* sums) const {
    const float one = 1;
    for (int64_t column = 0; column < panels_.size(panel); column += kernels_.panel_width) {
      kernels_.multiply({.rows = 1,
                         .columns = std::min<int64_t>(kernels_.panel_width, panels_.size(panel) - column),
                         .depth = 1,
                         .left = &one,
                         .right = sums + column,
                         .destination = from_channel(window.destination, panels_.start(panel) + column),
                         .destination_rows = window.destination_rows});
    }
  }

  const Kernels& kernels_;
  Correlation problem_;
  WindowTable table_;
  Panels panels_;
  int64_t terms_;
  Split runs_;
};

}  // namespace

std::unique_ptr<Algorithm> make_sparse(const Correlation& problem, const Target& target) {
  const int64_t terms = problem.window.taps() * problem.inputs;
  const bool pays = problem.outputs >= 256 && terms * problem.outputs >= 256 * 1024;
  return problem.pixels() == 1 && problem.groups == 1 && pays && terms <= INT32_MAX
             ? std::make_unique<Sparse>(problem, target)
             : nullptr;
}

}  // namespace mpsnn::cpu
