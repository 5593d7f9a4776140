#pragma once

#include "graph/filter.h"

namespace mpsnn {

// These put a node's "weights" into MPS's order, and drop the attributes that said how they came.

/// OHWI, from any framework's order, from 8-bit codes, or from a flat list.
void arrange_convolution_weights(Setup& setup, bool transposed);
/// OHWI, or (out, in) if they came as a matrix.
void arrange_fully_connected_weights(Setup& setup);

}  // namespace mpsnn
