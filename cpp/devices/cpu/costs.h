#pragma once

// A model of what convolutions cost, in cycles of one core. It goes by shapes alone, so a layer gets the same
// algorithm on every run.

#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {

// The fastest Winograd transform, or null if the direct algorithm is about as fast.
const WinogradKernels* choose_transform(const Correlation& problem, const Kernels& kernels, bool repacks);
const WinogradKernels* choose_gradient_transform(const Correlation& problem, const Kernels& kernels);

// Roughly what the direct algorithm, and the best float32 one, take on one core with their weights already packed.
double direct_cycles(const Correlation& problem, const Kernels& kernels);
double estimate_cycles(const Correlation& problem, const Kernels& kernels);

}  // namespace mpsnn::cpu
