#pragma once

#include "devices/cpu/operator.h"

namespace mpsnn::cpu {

/// A convolution as the algorithms see it. A transposed convolution is several of these, one for each phase of its
/// stride, so the weights may lie in any order and the results on any grid of the destination.
struct Correlation {
  Window window;
  int64_t images, groups;
  /// The channels of one group.
  int64_t inputs, outputs;

  /// Where a weight lies: the offset of the first, and the step along each axis.
  struct WeightSteps {
    int64_t offset, group, output, row, column, input;
  } weights;
  /// The destination pixel of a result: that of the first, and the step along each axis.
  struct ResultSteps {
    int64_t offset, image, row, column;
  } results;

  /// A plain convolution, with OHWI weights and a dense result.
  static Correlation of(const Window& window, int64_t images, int64_t groups, int64_t inputs, int64_t outputs);

  int64_t pixels() const { return images * window.rows.result * window.columns.result; }
  int64_t result_pixel(int64_t image, int64_t row, int64_t column) const {
    return results.offset + image * results.image + row * results.row + column * results.column;
  }
  /// The source pixel at a position, or `zeros` outside the image.
  const float* source_pixel(Rows source, int64_t image, int64_t row, int64_t column, const float* zeros) const {
    const bool is_inside = row >= 0 && row < window.rows.source && column >= 0 && column < window.columns.source;
    return is_inside ? source[(image * window.rows.source + row) * window.columns.source + column] : zeros;
  }
  /// Whether result i is destination pixel i.
  bool is_dense() const {
    return results.offset == 0 && results.column == 1 && results.row == window.columns.result &&
           results.image == results.row * window.rows.result;
  }
  /// The part of it that one tap's weights make.
  Correlation single_tap(int64_t row, int64_t column) const {
    Correlation tap = *this;
    tap.window.rows.taps = tap.window.columns.taps = 1;
    tap.weights.offset += row * weights.row + column * weights.column;
    return tap;
  }
  bool is_depthwise() const { return inputs == 1 && outputs == 1 && groups > 1; }
  double multiply_adds() const {
    return static_cast<double>(pixels()) * static_cast<double>(groups * inputs * outputs * window.taps());
  }
};

/// The output channels of one group, cut into equal panels of whole vectors.
struct Panels {
  int64_t channels, width, count, lanes;

  Panels(int64_t channels, const Kernels& kernels)
      : channels(channels),
        width(round_up(ceil_divide(channels, ceil_divide(channels, kernels.panel_width)), kernels.lanes)),
        count(ceil_divide(channels, width)),
        lanes(kernels.lanes) {}

  /// Panels that are all padded to this width.
  Panels(int64_t channels, int64_t width)
      : channels(channels), width(width), count(ceil_divide(channels, width)), lanes(width) {}

  int64_t start(int64_t panel) const { return panel * width; }
  int64_t size(int64_t panel) const { return std::min(width, channels - start(panel)); }
  int64_t padded_size(int64_t panel) const { return round_up(size(panel), lanes); }
  int64_t padded_channels() const { return round_up(channels, lanes); }
};

/// The weights of a convolution, and the factor of each output channel if there are any.
struct Weights {
  float* values;
  const float* scale;
  /// Null if the algorithm packs as it runs.
  const float* packed = nullptr;
};

/// One way to compute a Correlation.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  /// Returns false if the algorithm would lose precision with these weights.
  virtual bool pack(const Workers& workers, Weights weights, float* packed) const = 0;
  /// Returns false if it met a value that is not finite and may have spread it too far.
  virtual bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const = 0;

  std::string name;
  int64_t packed_floats = 0;
  Scratch scratch;
  /// Weights that change with each run, and that only one task reads, are best packed by that task, into its cache.
  bool packs_as_it_runs = false;
};

// `repacks` says that the weights change from run to run.
std::unique_ptr<Algorithm> make_direct(const Correlation& problem, const Target& target, bool repacks = false);
/// For one group and fixed weights.
std::unique_ptr<Algorithm> make_crossed(const Correlation& problem, const Target& target);
std::unique_ptr<Algorithm> make_depthwise(const Correlation& problem, const Target& target);
std::unique_ptr<Algorithm> make_winograd(const Correlation& problem, const Target& target,
                                         const WinogradKernels& transform, bool repacks, bool crosses);

/// For fixed weights. Null unless there is one result pixel, and there are many weights.
std::unique_ptr<Algorithm> make_sparse(const Correlation& problem, const Target& target);
/// Null if the groups are wide enough as they are.
std::unique_ptr<Algorithm> make_merged_groups(const Correlation& problem, const Target& target);

/// For a source that is already rounded to bfloat16, and fixed OHWI weights. Null if it would not be the fastest.
std::unique_ptr<Algorithm> make_bfloat16(const Correlation& problem, const Target& target);

/// One way to compute the gradient of a Correlation's weights, as a sum over parts of the batch.
class GradientAlgorithm {
 public:
  virtual ~GradientAlgorithm() = default;

  /// Writes one part's OHWI gradient. Each of the `pieces` tasks writes its own weights of it.
  virtual void run(Rows source, Rows gradient, int64_t part, int64_t piece, float* scratch, float* result) const = 0;

  std::string name;
  int64_t parts = 1, pieces = 1, scratch_floats = 0;
};

std::unique_ptr<GradientAlgorithm> make_direct_gradient(const Correlation& problem, const Target& target);
std::unique_ptr<GradientAlgorithm> make_depthwise_gradient(const Correlation& problem, const Target& target);
std::unique_ptr<GradientAlgorithm> make_winograd_gradient(const Correlation& problem, const Target& target);

/// Copies the weights of one panel and `count` of its inputs to [tap][input][padded panel], scaled.
void pack_panel(const Kernels& kernels, const Correlation& problem, Weights weights, int64_t group,
                const Panels& panels, int64_t panel, int64_t first_input, int64_t count, float* packed);

/// The same destination from one pixel on.
inline Destination from_pixel(const Destination& destination, int64_t pixel) {
  return {destination.result.from(pixel), destination.addend.from(pixel), destination.bias, destination.activation};
}

/// The same destination from one channel on.
inline Destination from_channel(const Destination& destination, int64_t channel) {
  return {destination.result.from(0, channel), destination.addend.from(0, channel),
          destination.bias ? destination.bias + channel : nullptr, destination.activation};
}

/// With few channels, the direct algorithm takes a row of taps as one run of terms, so that its inner loop is long.
inline bool joins_taps(const Correlation& problem) {
  return problem.groups == 1 && problem.window.columns.dilation == 1 && problem.inputs < 32;
}

/// Whether a layer's images are too large for its threads' L2 caches.
inline bool spills(const Correlation& problem, int threads) {
  return problem.pixels() * problem.groups * (problem.inputs + problem.outputs) > threads * 128 * 1024;
}

/// The threads that are worth waking for this many multiply-adds.
inline int threads_for(double multiply_adds, int threads) {
  return static_cast<int>(std::clamp(multiply_adds / 100'000, 1.0, static_cast<double>(threads)));
}

}  // namespace mpsnn::cpu
