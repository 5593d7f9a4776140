#include "devices/cpu/window_table.h"

namespace mpsnn::cpu {
namespace {

/// For each output channel and each weight of it, the sum over pixels of the gradient times the source under that
/// weight. The source under a panel of weights is gathered for a few pixels at a time, into L1.
class DirectGradient final : public GradientAlgorithm {
 public:
  DirectGradient(const Correlation& problem, const Target& target)
      : kernels_(*target.kernels), problem_(problem), panels_(problem.window.taps() * problem.inputs, kernels_) {
    const int threads = threads_for(problem.multiply_adds(), target.threads);
    const int64_t all_panels = problem.groups * panels_.count;
    // A piece's weights stay in L2 while the pixels stream by.
    runs_ = Split::at_most(all_panels, piece_floats / (panels_.width * problem.outputs));
    const bool has_few_pixels = problem.pixels() < 2 * std::min(panels_.channels, problem.outputs);
    if (has_few_pixels || runs_.count >= threads) runs_.count = std::min(round_up(runs_.count, threads), all_panels);
    pixels_ = {problem.pixels(),
               std::clamp<int64_t>(runs_.count % threads == 0 || runs_.count > 4 * threads ? 1 : threads, 1,
                                   problem.pixels())};
    name = "direct";
    parts = pixels_.count;
    pieces = runs_.count;
    scratch_floats = chunk_pixels * panels_.width;
  }

  void run(Rows source, Rows gradient, int64_t part, int64_t piece, float* patches, float* result) const override {
    const Split chunks = Split::at_most(pixels_.size(part), chunk_pixels);
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      const int64_t first = pixels_.start(part) + chunks.start(chunk), count = chunks.size(chunk);
      for (int64_t index = runs_.start(piece); index < runs_.start(piece + 1); ++index) {
        const int64_t group = index / panels_.count, panel = index % panels_.count;
        gather_patches(source.from(0, group * problem_.inputs), first, count, panel, patches);
        const Rows totals = Rows{result, panels_.channels}.from(group * problem_.outputs, panels_.start(panel));
        kernels_.multiply({.rows = problem_.outputs,
                           .columns = panels_.size(panel),
                           .depth = count,
                           .left = gradient[first] + group * problem_.outputs,
                           .left_pitch = 1,
                           .left_step = gradient.pitch,
                           .right = patches,
                           .destination = {totals, chunk > 0 ? totals : Rows{}}});
      }
    }
  }

 private:
  static constexpr int64_t chunk_pixels = 112, piece_floats = 64 * 1024;

  void gather_patches(Rows source, int64_t first, int64_t count, int64_t panel, float* patches) const {
    const auto& [rows, columns] = problem_.window;
    const int64_t pitch = panels_.padded_size(panel), size = panels_.size(panel),
                  row_weights = columns.taps * problem_.inputs;
    float zero = 0;
    if (pitch > size) kernels_.copy({&zero, 0, 0}, {patches + size, pitch, 1}, count, pitch - size);
    if (problem_.window.is_pointwise())
      return kernels_.copy({source[first] + panels_.start(panel), source.pitch, 1}, {patches, pitch, 1}, count, size);

    const bool is_contiguous = joins_taps(problem_) && source.pitch == problem_.inputs;
    for_each_row_run(
        problem_.window, first, count, [&](int64_t index, int64_t image, int64_t row, int64_t column, int64_t run) {
          for (int64_t done = 0, length = 0; done < size; done += length) {
            // The next stretch of the panel that is contiguous in the source: within one tap, or one row of taps.
            const int64_t weight = panels_.start(panel) + done, within = weight % row_weights,
                          channel = within % problem_.inputs;
            length = std::min(size - done, is_contiguous ? row_weights - within : problem_.inputs - channel);
            const int64_t tap = within / problem_.inputs, y = rows.position(row, weight / row_weights);
            const bool is_inside = y >= 0 && y < rows.source;
            const auto [begin, end] =
                inside(columns, column, is_inside ? run : 0, tap, (within + length - 1) / problem_.inputs);
            const Rows patch = Rows{patches, pitch}.from(index, done);
            if (begin < end) {
              const int64_t pixel = (image * rows.source + y) * columns.source + columns.position(column + begin, tap);
              kernels_.copy({source[pixel] + channel, source.pitch * columns.stride, 1}, {patch[begin], pitch, 1},
                            end - begin, length);
            }
            for (int64_t step = 0; step < run; ++step) {
              if (step == begin && (step = end) == run) break;
              copy_window_row(problem_, source, image, y, column + step, within, length, patch[step]);
            }
          }
        });
  }

  const Kernels& kernels_;
  Correlation problem_;
  /// Over the weights of one output channel.
  Panels panels_;
  Split runs_, pixels_;
};

}  // namespace

std::unique_ptr<GradientAlgorithm> make_direct_gradient(const Correlation& problem, const Target& target) {
  return std::make_unique<DirectGradient>(problem, target);
}

}  // namespace mpsnn::cpu
