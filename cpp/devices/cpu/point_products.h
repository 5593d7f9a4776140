#pragma once

#include "devices/cpu/correlation.h"
#include "devices/cpu/lookahead.h"

namespace mpsnn::cpu {

/// Transformed weights up to this size stay in L2, beside a small block of tiles.
inline constexpr int64_t cached_weight_floats = 160 * 1024;

/// The middle stage of Winograd convolution: at each point, the transformed tiles times the transformed weights.
class PointProducts {
 public:
  /// A matrix for each point.
  struct Points {
    float* data;
    int64_t pitch, step;
  };

  PointProducts(const Panels& panels, const Panels& packing_panels) : panels(panels), packing_panels(packing_panels) {}
  virtual ~PointProducts() = default;

  /// The place among the packed weights from which place() and multiply() count, for this panel.
  virtual int64_t origin(int64_t /*group*/, int64_t /*panel*/) const { return 0; }
  /// Where the transformed weights of a slice of one phase's inputs go.
  virtual Points place(float* packed, int64_t packing_panel, int64_t phase, int64_t slice) const = 0;
  /// Returns false if the products would lose precision with these weights.
  virtual bool finish_packing(const Workers&, float*) const { return true; }

  /// The working memory for this many tiles, and where in it their transformed source goes.
  virtual int64_t floats(int64_t tiles) const = 0;
  virtual Points sources(float* memory, int64_t tiles) const = 0;
  /// Returns one panel's sums, or nothing if a value is out of range. `lookahead` must last for `panels_left` more.
  virtual std::optional<Points> multiply(const float* packed, int64_t panel, float* memory, int64_t tiles,
                                         Lookahead& lookahead, int64_t panels_left) const = 0;

  /// The output channels that are multiplied together, and those that are packed together.
  const Panels panels, packing_panels;
  /// The inputs that are packed together.
  Split slices;
  int64_t packed_floats = 0;
};

std::unique_ptr<PointProducts> make_plain_products(const Correlation& problem, const Kernels& kernels, int64_t points,
                                                   int64_t phases);
/// For one group and one phase. The outputs are cut into at most `panels` panels, of which a task may take only one.
std::unique_ptr<PointProducts> make_crossed_products(const Correlation& problem, const Kernels& kernels, int64_t points,
                                                     int64_t panels);

}  // namespace mpsnn::cpu
