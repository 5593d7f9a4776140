#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {
namespace {

/// Walks the results of a depthwise convolution in strips.
class Strips {
 public:
  Strips(const Correlation& problem, const Kernels& kernels) : problem_(problem), zeros_(problem.groups) {
    const WindowAxis& columns = problem.window.columns;
    const auto fits = [&](const DepthwiseKernels& line) {
      return line.taps == columns.taps && line.stride == columns.stride && columns.dilation == 1;
    };
    const auto* const general = std::end(kernels.depthwise) - 1;
    kernel = std::find_if(kernels.depthwise, general, fits);
    lines_per_row_ = kernel == general ? columns.taps : 1;
    pixel_step_ = kernel == general ? columns.stride : 1;
    span_ = (Strip::width - 1) * kernel->stride + kernel->taps;
  }

  const DepthwiseKernels* kernel;

  int64_t rows() const { return problem_.images * problem_.window.rows.result; }
  int64_t table_floats() const { return aligned(2 * problem_.window.rows.taps * lines_per_row_ * span_); }

  /// Calls `visit(strip, first_tap, image, row, column, count)`. Rows of taps outside the image are left out.
  template <class Visit>
  void for_each(Rows source, int64_t first_row, int64_t end_row, float* memory, const Visit& visit) const {
    const auto& [rows, columns] = problem_.window;
    auto* const table = reinterpret_cast<const float**>(memory);
    for (int64_t line = first_row; line < end_row; ++line) {
      const int64_t image = line / rows.result, row = line % rows.result;
      const int64_t top = rows.first_tap_from(row, 0), bottom = rows.first_tap_from(row, rows.source);
      for (int64_t column = 0; column < columns.result; column += Strip::width) {
        const float** entry = table;
        for (int64_t down = top; down < bottom; ++down) {
          const Rows pixels = source.from((image * rows.source + rows.position(row, down)) * columns.source);
          for (int64_t across = 0; across < lines_per_row_; ++across) {
            for (int64_t step = 0, x = columns.position(column, across); step < span_; ++step, x += pixel_step_) {
              *entry++ = x >= 0 && x < columns.source ? pixels[x] : zeros_.data();
            }
          }
        }
        visit(Strip{(bottom - top) * lines_per_row_, problem_.groups, table}, top * columns.taps, image, row, column,
              std::min<int64_t>(Strip::width, columns.result - column));
      }
    }
  }

 private:
  Correlation problem_;
  std::vector<float> zeros_;
  int64_t lines_per_row_, pixel_step_, span_;
};

/// Walks the results of a depthwise convolution in bands, where there is a kernel for its window.
class Bands {
 public:
  Bands(const Correlation& problem, const Kernels& kernels) : problem_(problem), zeros_(problem.groups) {
    for (const BandKernels& square : kernels.bands) {
      const auto fits = [&](const WindowAxis& axis) {
        return axis.taps == square.taps && axis.stride == square.stride && axis.dilation == 1;
      };
      if (fits(problem.window.rows) && fits(problem.window.columns) && problem.is_dense()) kernel = &square;
    }
  }

  const BandKernels* kernel = nullptr;

  void run(Rows source, int64_t first_row, int64_t end_row, Rows weights, const Destination& destination) const {
    const auto& [rows, columns] = problem_.window;
    for (int64_t line = first_row, height = 0; line < end_row; line += height) {
      const int64_t image = line / rows.result, row = line % rows.result;
      height = Split::at_most(std::min(end_row - line, rows.result - row), Band::max_height).longest();
      Rows lines[Band::max_lines];
      for (int64_t index = 0; index < (height - 1) * rows.stride + rows.taps; ++index) {
        const int64_t y = rows.position(row, index);
        lines[index] = y >= 0 && y < rows.source ? source.from((image * rows.source + y) * columns.source)
                                                 : Rows{const_cast<float*>(zeros_.data()), 0};
      }
      kernel->forward[height - 1]({lines, problem_.groups, columns.source, -columns.before, columns.result}, weights,
                                  from_pixel(destination, line * columns.result));
    }
  }

 private:
  Correlation problem_;
  std::vector<float> zeros_;
};

class Depthwise final : public Algorithm {
 public:
  Depthwise(const Correlation& problem, const Target& target)
      : kernels_(*target.kernels),
        problem_(problem),
        strips_(problem, kernels_),
        bands_(problem, kernels_),
        pitch_(aligned(problem.groups)),
        tasks_(Split::among(target.threads, strips_.rows(),
                            elements_per_task / (problem.window.columns.result * pitch_))) {
    // Bands gain from their height, so each thread takes at least a full one.
    const int64_t band_tasks = ceil_divide(strips_.rows(), target.threads * Band::max_height) * target.threads;
    if (bands_.kernel) tasks_.count = std::min(tasks_.count, band_tasks);
    name = "depthwise";
    packed_floats = problem.window.taps() * pitch_;
    scratch.per_thread = strips_.table_floats();
  }

  bool pack(const Workers&, Weights weights, float* packed) const override {
    // The groups take the place of one panel's output channels.
    Correlation as_panel = problem_;
    as_panel.weights.output = problem_.weights.group;
    pack_panel(kernels_, as_panel, weights, 0, Panels(problem_.groups, pitch_), 0, 0, 1, packed);
    return true;
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    const Rows taps{const_cast<float*>(weights.packed), pitch_};
    workers.for_each(tasks_.count, [&](int64_t task, float* memory) {
      if (bands_.kernel) return bands_.run(source, tasks_.start(task), tasks_.start(task + 1), taps, destination);
      strips_.for_each(source, tasks_.start(task), tasks_.start(task + 1), memory,
                       [&](const Strip& strip, int64_t tap, int64_t image, int64_t row, int64_t column, int64_t count) {
                         const Destination own = from_pixel(destination, problem_.result_pixel(image, row, column));
                         strips_.kernel->forward(strip, taps.from(tap), own, count, problem_.results.column);
                       });
    });
    return true;
  }

 private:
  const Kernels& kernels_;
  Correlation problem_;
  Strips strips_;
  Bands bands_;
  int64_t pitch_;
  Split tasks_;
};

class DepthwiseGradient final : public GradientAlgorithm {
 public:
  DepthwiseGradient(const Correlation& problem, const Target& target)
      : kernels_(*target.kernels), problem_(problem), strips_(problem, kernels_), pitch_(aligned(problem.groups)) {
    rows_ =
        Split::among(target.threads, strips_.rows(), 4 * elements_per_task / (problem.window.columns.result * pitch_));
    // A part's sums are float32, so it takes a bounded number of strips.
    rows_.count = std::clamp(ceil_divide(problem.pixels(), 4096 * Strip::width), rows_.count, rows_.total);
    name = "depthwise";
    parts = rows_.count;
    scratch_floats = strips_.table_floats() + problem.window.taps() * pitch_;
  }

  void run(Rows source, Rows gradient, int64_t part, int64_t, float* memory, float* result) const override {
    const int64_t taps = problem_.window.taps();
    const Rows totals{memory + strips_.table_floats(), pitch_};
    std::fill_n(totals.data, taps * pitch_, 0.0f);
    strips_.for_each(source, rows_.start(part), rows_.start(part + 1), memory,
                     [&](const Strip& strip, int64_t tap, int64_t image, int64_t row, int64_t column, int64_t count) {
                       strips_.kernel->weight_gradient(strip, gradient.from(problem_.result_pixel(image, row, column)),
                                                       count, totals.from(tap));
                     });
    kernels_.copy({totals.data, 1, pitch_}, {result, taps, 1}, problem_.groups, taps);
  }

 private:
  const Kernels& kernels_;
  Correlation problem_;
  Strips strips_;
  int64_t pitch_;
  Split rows_;
};

}  // namespace

std::unique_ptr<Algorithm> make_depthwise(const Correlation& problem, const Target& target) {
  return std::make_unique<Depthwise>(problem, target);
}

std::unique_ptr<GradientAlgorithm> make_depthwise_gradient(const Correlation& problem, const Target& target) {
  return std::make_unique<DepthwiseGradient>(problem, target);
}

}  // namespace mpsnn::cpu
