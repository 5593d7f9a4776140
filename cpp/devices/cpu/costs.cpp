#include "devices/cpu/costs.h"

#include <cmath>

#include "devices/cpu/winograd_tiles.h"

namespace mpsnn::cpu {
namespace {

/// Estimates for one group.
class Costs {
 public:
  Costs(const Correlation& problem, const Kernels& kernels) : problem_(problem), kernels_(kernels) {}

  double direct(bool repacks, bool crosses) const {
    const auto pixels = static_cast<double>(problem_.pixels()), taps = static_cast<double>(problem_.window.taps());
    // Each run of terms costs its pointer.
    const double runs = joins_taps(problem_) ? static_cast<double>(problem_.window.rows.taps) : taps;

    return taps * overlapped(pixels * product(crosses), traffic(repacks)) + pixels * runs * 2 +
           pixels * (vectors(problem_.outputs) + (crosses ? copying(taps) : 0));
  }

  Method forward(bool repacks, bool crosses) const {
    Method best = cheapest(direct(repacks, crosses), [&](const WinogradKernels& transform, double tiles) -> double {
      const auto repeats = static_cast<double>(Phases(problem_, transform).count());
      // Crossing can double the rounding error, for which the largest tiles have no room.
      if (crosses && (repeats > 1 || transform.points() > 6)) return INFINITY;
      return repeats * overlapped(tiles * product(crosses), traffic(repacks)) +
             tiles * (transforms(transform) + (crosses ? copying(1) + spilling() : 0));
    });
    best.crosses = crosses;
    return best;
  }

  Method weight_gradient() const {
    const double direct = problem_.multiply_adds() / static_cast<double>(problem_.groups) / (2 * kernels_.lanes);
    // Each block of outputs transforms the source again, and each block of inputs the gradient.
    const double repeats =
        std::max(1.0, std::min<double>(problem_.inputs, problem_.outputs) / (1.5 * gradient_block_channels));
    return cheapest(direct, [&](const WinogradKernels& transform, double tiles) -> double {
      // Only a stride may make phases, and they must all fit one panel.
      const Phases phases(problem_, transform);
      const int64_t terms = phases.count() * problem_.inputs;
      if (phases.per_axis > phases.stride || (phases.stride > 1 && terms > kernels_.panel_width)) return INFINITY;
      return (tiles + 12) * vectors(terms) * static_cast<double>(problem_.outputs) / 2 +
             tiles * repeats * transforms(transform);
    });
  }

 private:
  /// Of reading one from beyond the caches.
  static constexpr double cycles_per_weight = 0.8;

  double vectors(int64_t channels) const { return static_cast<double>(ceil_divide(channels, kernels_.lanes)); }
  /// Of one multiply-add for each input and output channel, and of reading a weight for each.
  double product(bool crosses) const {
    // A single vector of outputs is bound by loads.
    const double per_cycle = problem_.outputs <= kernels_.lanes ? 1.5 : crosses ? 2.65 : 2;
    return static_cast<double>(problem_.inputs) * vectors(problem_.outputs) / per_cycle;
  }
  double traffic(bool repacks) const {
    return static_cast<double>(problem_.inputs * problem_.outputs) * cycles_per_weight * (repacks ? 2.5 : 1);
  }
  /// Of preparing one row for crossed products, and of scaling its results.
  double copying(double taps) const { return 25 + 4 * taps * vectors(problem_.inputs) + 2 * vectors(problem_.outputs); }
  /// Crossed products take a block of tiles point by point, so its transforms pass through the outer cache.
  double spilling() const { return 4 * (vectors(problem_.inputs) + vectors(problem_.outputs)); }
  /// Of one point of one tile, in and out.
  double transforms(const WinogradKernels& transform) const {
    const Phases phases(problem_, transform);
    // Each call for the source costs about another vector. One of several phases finds its pixels scattered.
    const auto calls = static_cast<double>(phases.count() / phases.stride);
    return (calls * (vectors(phases.stride * problem_.inputs) * (phases.stride > 1 ? 1.5 : 1) + 1) +
            vectors(problem_.outputs)) *
           (2.5 + 0.25 * transform.points());
  }
  /// Prefetching hides most of the shorter of the two.
  static double overlapped(double first, double second) {
    return std::max(first, second) + 0.3 * std::min(first, second);
  }

  /// `cost(transform, tiles)` is that of one point. Winograd must win clearly, since it is less exact.
  template <class Cost>
  Method cheapest(double direct, const Cost& cost) const {
    const auto& [rows, columns] = problem_.window;
    const bool is_square = rows.stride == columns.stride && rows.taps == columns.taps;
    const bool strides_and_dilates = rows.stride > 1 && (rows.dilation > 1 || columns.dilation > 1);
    Method best{nullptr, false, direct};
    if (!is_square || strides_and_dilates || problem_.is_depthwise()) return best;
    for (const WinogradKernels& transform : kernels_.winograd) {
      // With phases of only two taps, the transforms cost more than they save.
      if (transform.taps > ceil_divide(rows.taps, rows.stride) || (transform.taps == 2 && rows.taps > 2)) continue;

      const double own = transform.points() * transform.points() *
                         cost(transform, static_cast<double>(Tiles(problem_, transform).count()));
      if (own < std::min(best.cycles, 0.9 * direct)) best = {&transform, false, own};
    }
    return best;
  }

  const Correlation& problem_;
  const Kernels& kernels_;
};

}  // namespace

Method choose_method(const Correlation& problem, const Kernels& kernels, bool repacks, bool may_cross) {
  const Costs costs(problem, kernels);
  const Method plain = costs.forward(repacks, false);
  if (!may_cross || !kernels.crossed.multiply || problem.groups > 1 || problem.window.taps() == 0) return plain;
  const Method crossed = costs.forward(repacks, true);
  return crossed.cycles < 0.95 * plain.cycles ? crossed : plain;
}

const WinogradKernels* choose_gradient_transform(const Correlation& problem, const Kernels& kernels) {
  return Costs(problem, kernels).weight_gradient().transform;
}

double direct_cycles(const Correlation& problem, const Kernels& kernels) {
  return static_cast<double>(problem.groups) * Costs(problem, kernels).direct(false, false);
}

double estimate_cycles(const Correlation& problem, const Kernels& kernels) {
  if (problem.is_depthwise()) return problem.multiply_adds() / kernels.lanes;
  return static_cast<double>(problem.groups) * choose_method(problem, kernels, false, true).cycles;
}

}  // namespace mpsnn::cpu
