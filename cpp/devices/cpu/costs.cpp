#include "devices/cpu/costs.h"

#include "devices/cpu/winograd_tiles.h"

namespace mpsnn::cpu {
namespace {

/// Estimates for one group.
class Costs {
 public:
  struct Choice {
    /// Null for the direct algorithm.
    const WinogradKernels* transform;
    double cycles;
  };

  Costs(const Correlation& problem, const Kernels& kernels) : problem_(problem), kernels_(kernels) {}

  double direct(bool repacks) const {
    const auto pixels = static_cast<double>(problem_.pixels());
    return static_cast<double>(problem_.window.taps()) * overlapped(pixels * product(), traffic(repacks)) +
           pixels * vectors(problem_.outputs);
  }

  Choice forward(bool repacks) const {
    const auto repeats = static_cast<double>(phases(problem_));
    const auto stride = static_cast<double>(problem_.window.rows.stride);
    return cheapest(direct(repacks), [&](const WinogradKernels& transform, double tiles) {
      return repeats * overlapped(tiles * product(), traffic(repacks)) + tiles * transforms(transform, stride);
    });
  }

  Choice weight_gradient() const {
    const double direct = problem_.multiply_adds() / static_cast<double>(problem_.groups) / (2 * kernels_.lanes);
    const double product = vectors(phases(problem_) * problem_.inputs) * static_cast<double>(problem_.outputs) / 2;
    // Each block of outputs transforms the source again, and each block of inputs the gradient.
    const double repeats =
        std::max(1.0, std::min<double>(problem_.inputs, problem_.outputs) / (1.5 * gradient_block_channels));
    if (phases(problem_) > 1 && phases(problem_) * problem_.inputs > kernels_.panel_width) return {nullptr, direct};
    return cheapest(direct, [&](const WinogradKernels& transform, double tiles) {
      return (tiles + 12) * product +
             tiles * repeats * transforms(transform, static_cast<double>(problem_.window.rows.stride));
    });
  }

 private:
  /// Of reading one from beyond the caches.
  static constexpr double cycles_per_weight = 0.8;

  double vectors(int64_t channels) const { return static_cast<double>(ceil_divide(channels, kernels_.lanes)); }
  /// Of one multiply-add for each input and output channel, and of reading a weight for each.
  double product() const { return static_cast<double>(problem_.inputs) * vectors(problem_.outputs) / 2; }
  double traffic(bool repacks) const {
    return static_cast<double>(problem_.inputs * problem_.outputs) * cycles_per_weight * (repacks ? 2.5 : 1);
  }
  /// Of one point of one tile, in and out.
  double transforms(const WinogradKernels& transform, double stride) const {
    return (stride * vectors(static_cast<int64_t>(stride) * problem_.inputs) + vectors(problem_.outputs) + 1) *
           (2.5 + 0.25 * transform.points());
  }
  /// Prefetching hides most of the shorter of the two.
  static double overlapped(double first, double second) {
    return std::max(first, second) + 0.3 * std::min(first, second);
  }

  /// `cost(transform, tiles)` is that of one point. Winograd must win clearly, since it is less exact.
  template <class Cost>
  Choice cheapest(double direct, const Cost& cost) const {
    const auto& [rows, columns] = problem_.window;
    const bool is_square = rows.stride == columns.stride && rows.taps == columns.taps;
    const bool strides_and_dilates = rows.stride > 1 && (rows.dilation > 1 || columns.dilation > 1);
    Choice best{nullptr, direct};
    if (!is_square || strides_and_dilates || problem_.is_depthwise()) return best;
    for (const WinogradKernels& transform : kernels_.winograd) {
      if (transform.taps != ceil_divide(rows.taps, rows.stride)) continue;
      const double own = transform.points() * transform.points() *
                         cost(transform, static_cast<double>(Tiles(problem_, transform).count()));
      if (own < std::min(best.cycles, 0.9 * direct)) best = {&transform, own};
    }
    return best;
  }

  const Correlation& problem_;
  const Kernels& kernels_;
};

}  // namespace

const WinogradKernels* choose_transform(const Correlation& problem, const Kernels& kernels, bool repacks) {
  return Costs(problem, kernels).forward(repacks).transform;
}

const WinogradKernels* choose_gradient_transform(const Correlation& problem, const Kernels& kernels) {
  return Costs(problem, kernels).weight_gradient().transform;
}

double direct_cycles(const Correlation& problem, const Kernels& kernels) {
  return static_cast<double>(problem.groups) * Costs(problem, kernels).direct(false);
}

double estimate_cycles(const Correlation& problem, const Kernels& kernels) {
  if (problem.is_depthwise()) return problem.multiply_adds() / kernels.lanes;
  return static_cast<double>(problem.groups) * Costs(problem, kernels).forward(false).cycles;
}

}  // namespace mpsnn::cpu
