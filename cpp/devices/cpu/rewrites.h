#pragma once

#include "devices/cpu/operator.h"

namespace mpsnn::cpu {

/// Replaces primitives with others that the CPU runs faster. It comes before fusion.
Program rewrite_for_cpu(const Program& program, const Target& target);

/// Computes a cheap map again for the backward pass, if its source is kept for that anyway. The forward copy is then
/// short-lived, and never leaves the cache. It comes after fusion.
Program recompute_for_backward(const Program& program, const Target& target);

}  // namespace mpsnn::cpu
