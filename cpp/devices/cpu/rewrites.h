#pragma once

#include "devices/cpu/operator.h"

namespace mpsnn::cpu {

/// Replaces primitives with others that the CPU runs faster. It comes before fusion.
Program rewrite_for_cpu(const Program& program, const Target& target);

}  // namespace mpsnn::cpu
