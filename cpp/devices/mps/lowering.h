#pragma once

#include "ops/program.h"

namespace mpsnn::mps {

/// A program with the same results, in which each step is one MPS node, one kernel's work, or a reshape.
/// With `optimize`, scales and offsets are folded into convolutions first.
/// Throws Unsupported, with the node's name, for whatever would make MPS abort.
Program lower(Program program, bool optimize);

}  // namespace mpsnn::mps
