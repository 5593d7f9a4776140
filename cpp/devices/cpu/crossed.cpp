// Direct convolution by crossed products. A task copies the source under a block of pixels, some hundreds of terms at
// a time, and multiplies the copy with each of its panels.

#include "devices/cpu/lookahead.h"
#include "devices/cpu/window_table.h"

namespace mpsnn::cpu {
namespace {

/// The copy stays in L2. With fewer pixels in a block, the weights could not come from memory fast enough.
constexpr int64_t part_terms = 11 * CrossedMatrix::chunk, copy_floats = 64 * 1024, least_pixels = 60;

class Crossed final : public Algorithm {
 public:
  Crossed(const Correlation& problem, const Target& target)
      : kernels_(*target.kernels),
        problem_(problem),
        table_(problem, false),
        panels_(problem.outputs, CrossedMatrix::width),
        threads_(threads_for(problem.multiply_adds(), target.threads)) {
    const Split depths = Split::at_most(problem.inputs, part_terms),
                segments = Split::at_most(problem.window.taps(), part_terms / problem.inputs);
    const int64_t terms = problem.window.taps() * problem.inputs;
    blocks_ =
        Split::at_most(problem.pixels(), std::clamp<int64_t>(copy_floats / terms, least_pixels, 2 * least_pixels));
    // Threads that share out the panels each copy the source. Those that share out the pixels each read the weights.
    const int64_t pixel_cuts = std::clamp<int64_t>(problem.pixels() / (least_pixels * 4 / 5), 1, threads_);
    blocks_.count = std::min(round_up(blocks_.count, pixel_cuts), problem.pixels());
    panel_runs_ = {panels_.count, std::min(ceil_divide(threads_, blocks_.count), panels_.count)};

    for (int64_t part = 0; part < segments.count * depths.count; ++part) {
      const int64_t across = part / depths.count, down = part % depths.count;
      const CrossedMatrix matrix{segments.size(across), depths.size(down), problem.outputs};
      parts_.push_back({matrix, segments.start(across), depths.start(down), packed_floats});
      packed_floats += matrix.floats();
    }
    name = "direct, crossed";
    looks_ahead_ = table_.is_plain() && spills(problem, threads_);
    copy_start_ = table_.floats(blocks_.longest());
    scratch.per_thread = copy_start_ + parts_[0].matrix.prepared_floats(blocks_.longest());
  }

  bool pack(const Workers& workers, Weights weights, float* packed) const override {
    std::atomic<bool> is_even = true;
    workers.for_each(std::ssize(parts_), [&](int64_t index, float* memory) {
      const auto& [matrix, first_tap, first_input, start] = parts_[index];
      for (int64_t panel = 0; panel < panels_.count; ++panel) {
        for (int64_t segment = 0; segment < matrix.segments; ++segment) {
          const auto [row, column] = std::div(first_tap + segment, problem_.window.columns.taps);
          pack_panel(kernels_, problem_.single_tap(row, column), weights, 0, panels_, panel, first_input, matrix.depth,
                     packed + start + matrix.terms_start(panel, segment));
        }
      }
      if (!kernels_.crossed.balance(matrix, packed + start, memory)) is_even = false;
    });
    return is_even;
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    workers.at_most(threads_).for_each(blocks_.count * panel_runs_.count, [&](int64_t task, float* memory) {
      const int64_t block = task / panel_runs_.count;
      Lookahead lookahead;
      if (looks_ahead_ && block + 1 < blocks_.count) {
        lookahead.add({source[blocks_.start(block + 1)], blocks_.size(block + 1) * source.pitch});
      }
      multiply(table_.product(source, blocks_.start(block), blocks_.size(block), destination, memory),
               task % panel_runs_.count, weights.packed, lookahead, memory + copy_start_);
    });
    return true;
  }

 private:
  /// Some of the terms of every sum, and where their matrix lies among the packed weights.
  struct Part {
    CrossedMatrix matrix;
    int64_t first_tap, first_input, start;
  };

  void multiply(const Product& whole, int64_t run, const float* weights, Lookahead& lookahead, float* copy) const {
    const int64_t first = panel_runs_.start(run), end = panel_runs_.start(run + 1);
    const auto panel_of = [&](const Part& part, int64_t panel) {
      return Upcoming{weights + part.start + part.matrix.panel_start(panel), part.matrix.panel_floats()};
    };
    int64_t products_left = std::ssize(parts_) * (end - first);
    for (const Part& part : parts_) {
      const bool is_first = &part == &parts_.front(), is_last = &part == &parts_.back();
      Product product = whole.terms(part.first_tap, part.matrix.segments, part.first_input, part.matrix.depth);
      product.fetches_results = is_first;
      const bool crosses = kernels_.crossed.prepare(part.matrix, weights + part.start, product, copy);
      product.left = copy;
      for (int64_t panel = first; panel < end; ++panel) {
        product.columns = panels_.size(panel);
        product.right = panel_of(part, panel).data;
        product.destination = from_channel(whole.destination, panels_.start(panel)).for_part(is_first, is_last);
        product.weights =
            panel + 1 < end ? panel_of(part, panel + 1) : panel_of(is_last ? parts_[0] : (&part)[1], first);
        product.pixels = lookahead.next(products_left--);
        kernels_.crossed.multiply(product, crosses);
      }
    }
  }

  const Kernels& kernels_;
  Correlation problem_;
  WindowTable table_;
  Panels panels_;
  int threads_;
  std::vector<Part> parts_;
  Split blocks_, panel_runs_;
  bool looks_ahead_;
  int64_t copy_start_;
};

}  // namespace

std::unique_ptr<Algorithm> make_crossed(const Correlation& problem, const Target& target) {
  return std::make_unique<Crossed>(problem, target);
}

}  // namespace mpsnn::cpu
