#include "devices/cpu/costs.h"
#include "devices/cpu/winograd_tiles.h"

namespace mpsnn::cpu {
namespace {

/// At each point, the gradient of the transformed weights is a sum over tiles. A piece keeps those sums for a block
/// of outputs and inputs, and transforms them back at the end.
class WinogradGradient final : public GradientAlgorithm {
 public:
  WinogradGradient(const Correlation& problem, const Target& target, const WinogradKernels& transform)
      : kernels_(*target.kernels),
        transform_(transform),
        problem_(problem),
        tiles_(problem, transform),
        phases_(Phases(problem, transform).count()),
        inputs_(phases_ * problem.inputs, kernels_),
        panel_runs_(Split::at_most(inputs_.count, gradient_block_channels / kernels_.panel_width)),
        outputs_(Split::at_most(problem.outputs, 2 * gradient_block_channels)),
        points_(transform.points() * transform.points()),

        chunk_tiles_(36 * 64 / points_),
        zeros_(std::max(problem.inputs, problem.outputs)) {
    const int threads = threads_for(problem.multiply_adds() / 2, target.threads);
    name = name_of(transform);
    pieces = problem.groups * outputs_.count * panel_runs_.count;
    parts = std::min<int64_t>(pieces % threads == 0 || pieces > 4 * threads ? 1 : threads, tiles_.count());
    // With more pieces, each would fetch mostly the channels of the others.
    looks_ahead_ = spills(problem, threads) && pieces <= 2;
    output_pitch_ = aligned(outputs_.longest());
    source_step_ = point_step(chunk_tiles_ * inputs_.width + kernels_.lanes);
    gradient_step_ = point_step(chunk_tiles_ * output_pitch_);
    total_step_ = point_step(outputs_.longest() * inputs_.width);
    scratch_floats = points_ * (source_step_ + gradient_step_ + panel_runs_.longest() * total_step_);
  }

  void run(Rows source, Rows gradient, int64_t part, int64_t piece, float* sources, float* result) const override {
    const int64_t run = piece % panel_runs_.count, block = piece / panel_runs_.count % outputs_.count;
    const int64_t group = piece / panel_runs_.count / outputs_.count, outputs = outputs_.size(block);
    const int64_t first_output = group * problem_.outputs + outputs_.start(block), first_panel = panel_runs_.start(run);
    float* const gradients = sources + points_ * source_step_;
    const auto totals = [&](int64_t panel) {
      return Rows{gradients + points_ * (gradient_step_ + (panel - first_panel) * total_step_),
                  inputs_.padded_size(panel)};
    };

    const Split tiles{tiles_.count(), parts}, chunks = Split::at_most(tiles.size(part), chunk_tiles_);
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      const int64_t first = tiles.start(part) + chunks.start(chunk), count = chunks.size(chunk);
      transform_gradients(gradient.from(0, first_output), outputs, first, count, gradients);
      Lookahead lookahead;
      if (looks_ahead_) {
        tiles_.look_ahead(first + count, count, gradient, false, lookahead);
        tiles_.look_ahead(first + count, count, source, true, lookahead);
      }
      for (int64_t panel = first_panel; panel < panel_runs_.start(run + 1); ++panel) {
        const int64_t pitch = inputs_.padded_size(panel);
        for (int64_t tile = 0; tile < count; ++tile) {
          tiles_.transform_source(first + tile, source.from(0, group * problem_.inputs + inputs_.start(panel)),
                                  inputs_.size(panel) / phases_, zeros_.data(), sources + tile * pitch, source_step_);
        }
        for (int64_t point = 0; point < points_; ++point) {
          const Rows sums = totals(panel).from(0, point * total_step_);
          kernels_.multiply({.rows = outputs,
                             .columns = pitch,
                             .depth = count,
                             .left = gradients + point * gradient_step_,
                             .left_pitch = 1,
                             .left_step = output_pitch_,
                             .right = sources + point * source_step_,
                             .destination = {sums, chunk > 0 ? sums : Rows{}},
                             .weights = {gradients + (point + 1) * gradient_step_, gradient_step_},
                             .pixels = looks_ahead_
                                           ? lookahead.next((panel_runs_.start(run + 1) - panel) * points_ - point)
                                           : Upcoming{sums.data + total_step_, total_step_}});
        }
      }
    }

    const Rows taps{result, problem_.inputs};
    for (int64_t panel = first_panel; panel < panel_runs_.start(run + 1); ++panel) {
      for (int64_t output = 0; output < outputs; ++output) {
        const Rows own = taps.from((first_output + output) * problem_.window.taps(), inputs_.start(panel));
        const bool is_phased = phases_ > 1;
        transform_.restore_weights(totals(panel)[output], total_step_, inputs_.size(panel),
                                   is_phased ? Rows{sources, inputs_.width} : own);
        if (is_phased) interleave_phases({sources, inputs_.width}, own);
      }
    }
  }

 private:
  /// With a stride, all the phases are in one panel, and each tap of the window is a tap of one of them.
  void interleave_phases(Rows phased, Rows taps) const {
    const int64_t stride = problem_.window.rows.stride, side = problem_.window.rows.taps;
    for (int64_t tap = 0; tap < side * side; ++tap) {
      const int64_t row = tap / side, column = tap % side, phase = row % stride * stride + column % stride;
      std::copy_n(phased[row / stride * transform_.taps + column / stride] + phase * problem_.inputs, problem_.inputs,
                  taps[tap]);
    }
  }

  void transform_gradients(Rows gradient, int64_t channels, int64_t first, int64_t count, float* points) const {
    for (int64_t tile = 0; tile < count; ++tile) {
      int64_t places[max_tile_pixels];
      const float* pixels[max_tile_pixels];
      tiles_.result_pixels(first + tile, places);
      std::transform(places, places + transform_.outputs * transform_.outputs, pixels,
                     [&](int64_t place) { return place < 0 ? zeros_.data() : gradient[place]; });
      transform_.transform_gradient(pixels, channels, points + tile * output_pitch_, gradient_step_);
    }
  }

  const Kernels& kernels_;
  const WinogradKernels& transform_;
  Correlation problem_;
  Tiles tiles_;
  int64_t phases_;
  Panels inputs_;
  Split panel_runs_, outputs_;
  int64_t points_, chunk_tiles_, output_pitch_, source_step_, gradient_step_, total_step_;
  bool looks_ahead_;
  std::vector<float> zeros_;
};

}  // namespace

std::unique_ptr<GradientAlgorithm> make_winograd_gradient(const Correlation& problem, const Target& target) {
  const WinogradKernels* transform = choose_gradient_transform(problem, *target.kernels);
  return transform ? std::make_unique<WinogradGradient>(problem, target, *transform) : nullptr;
}

}  // namespace mpsnn::cpu
