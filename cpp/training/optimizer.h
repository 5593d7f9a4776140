#pragma once

#include "mpsnn/trainer.h"
#include "ops/value.h"

namespace mpsnn {

/// How many running averages the optimizer keeps for each parameter.
size_t moment_count(const Optimizer& optimizer);

/// The rate that update() takes for the update that follows `steps` others: Adam's bias correction is in it.
float step_size(const Optimizer& optimizer, int64_t steps);

/// Adds one update by MPS's formulas. Replaces `moments` with their new values, and returns the new weights.
Value update(const Optimizer& optimizer, Value weights, Value gradient, std::span<Value> moments, Value step_size);

}  // namespace mpsnn
