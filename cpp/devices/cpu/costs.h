#pragma once

// A model of what convolutions cost, in cycles of one core. It goes by shapes alone, so a layer gets the same
// algorithm on every run.

#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {

struct Method {
  /// Null for the direct algorithm.
  const WinogradKernels* transform;
  /// Whether its products are crossed.
  bool crosses;
  double cycles;
};

// Each takes Winograd only where it is clearly faster. Only weights that stay the same may be crossed.
Method choose_method(const Correlation& problem, const Kernels& kernels, bool repacks, bool may_cross);
const WinogradKernels* choose_gradient_transform(const Correlation& problem, const Kernels& kernels);

// Roughly what the direct algorithm, and the best float32 one, take on one core with their weights already packed.
double direct_cycles(const Correlation& problem, const Kernels& kernels);
double estimate_cycles(const Correlation& problem, const Kernels& kernels);

}  // namespace mpsnn::cpu
