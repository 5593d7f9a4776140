#pragma once

#include "ops/builder.h"

namespace mpsnn {

/// The result of a step over constants, as a constant, if it is a cheap step. Otherwise nothing.
/// The version follows from the operands' versions, so that packed copies of it are shared as theirs would be.
Value fold(const Op& op, Values operands);

}  // namespace mpsnn
