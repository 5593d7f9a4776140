#pragma once

#include <functional>

#include "ops/program.h"

// Passes are plain functions from program to program. None needs a device, and each takes linear time.

namespace mpsnn {

/// Drops steps that no output needs, aliases and repeated steps, and folds what depends only on constants.
/// Afterwards each output is a value of its own that a step computes.
Program simplify(const Program& program);

/// Replaces each whole op by its parts, unless `keep` takes it. The result is simplified.
Program decompose(Program program, const std::function<bool(const Program&, const Step&)>& keep);

/// Moves into each convolution the per-channel scales and offsets, the residual sum and the neuron that follow it.
/// `takes_neuron` says which neurons the device's convolutions can apply.
Program fuse_convolutions(const Program& program, const std::function<bool(const Formula&)>& takes_neuron);

/// Turns every Map and Reduce into an Elementwise. With `merge`, neighbours share one pass over memory.
Program fuse_elementwise(const Program& program, bool merge);

/// Whether a fused step may skip the rounding of `inner`, the value that it keeps in registers on the way to `outer`.
bool may_skip_rounding(const ValueInfo& inner, const ValueInfo& outer);

}  // namespace mpsnn
