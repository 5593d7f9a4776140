#pragma once

// Passes over a program of primitives that gather steps into Tiled ones. They go by shapes and cache size alone.

#include "devices/cpu/operator.h"
#include "passes/rewriter.h"

namespace mpsnn::cpu {

/// What a tile's largest image may take, so that it stays in L2 beside its neighbours and some weights.
inline constexpr int64_t tile_floats = 96 * 1024;

/// Runs a batch depth first, a few images at a time, through the layers whose images outweigh their weights.
Program tile_batches(const Program& program, const Target& target);

/// Runs a chain of layers a band of rows at a time, where that saves more traffic than the overlap costs.
Program tile_rows(const Program& program, const Target& target);

/// Gives each thread a share of the wide channels of an inverted bottleneck, where its images fit their caches.
Program tile_channels(const Program& program, const Target& target);

/// Adds to `rewriter` the Tiled step that stands for `steps`, which reads `inputs` and gives `outputs`.
void add_tiled(Rewriter& rewriter, Tiled::Plan plan, std::span<const Step* const> steps,
               std::span<const ValueId> inputs, std::span<const ValueId> outputs);

/// A copy of a step in a body, with another op and other operands.
std::vector<Value> add_resized(Builder& body, const Program& program, const Step& step, Op op, Values operands);

}  // namespace mpsnn::cpu
