#pragma once

#include <optional>
#include <span>
#include <vector>

#include "mpsnn/parameter.h"

namespace mpsnn {

/// One value of a parameter. The tensor may be in a device's memory, and is never written to.
struct Snapshot {
  Tensor tensor;
  uint64_t version = 0;
};

/// How fresh weights get their value: `offset`, plus uniform noise with a variance of `gain / fan-in`.
struct Initializer {
  float offset = 0;
  float gain = 0;
  uint64_t seed = 0;
};

struct ParameterState {
  Snapshot current;
  Initializer initializer;
};

/// A parameter that takes `value` without a copy. Nothing may write to it afterwards.
Parameter adopt_parameter(Tensor value);
/// A parameter that has no value yet.
Parameter fresh_parameter(const Initializer& initializer);
/// Gives a fresh parameter its value. Does nothing to one that has a value.
void initialize(const Parameter& parameter, const Shape& shape);
/// The next number of the sequence that seed() starts.
uint64_t draw_seed();

// One lock covers every parameter, so that no reader sees half of a commit.
std::vector<Snapshot> snapshot(std::span<const Parameter> parameters);
void commit(std::span<const Parameter> parameters, std::span<const Tensor> values);
/// Counts commits. While it stands still, no parameter has changed.
uint64_t commit_count();

}  // namespace mpsnn
