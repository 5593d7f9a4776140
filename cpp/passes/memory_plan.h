#pragma once

#include <functional>

#include "ops/program.h"

namespace mpsnn {

/// Where a value lives during a run.
struct Location {
  enum class Space { arena, input, output, constant };
  Space space = Space::arena;
  /// The position in Program::inputs or Program::outputs, or the constant's ValueId.
  size_t index = 0;
  /// In bytes, from the start of the arena or of that tensor.
  int64_t offset = 0;
  /// The elements from one pixel to the next. It exceeds the channel count inside a wider image.
  int64_t pitch = 1;

  bool operator==(const Location&) const = default;
};

/// What a device's kernels allow.
struct MemoryRules {
  /// The bytes that one element of this format takes in memory.
  size_t (*element_size)(ChannelFormat);
  /// Whether a step can read or write this value, one of its own, as a channel range of a wider image.
  std::function<bool(const Step&, ValueId)> takes_pitch;
  /// Whether a step's first output may take the place of this input, which has the same shape.
  std::function<bool(const Step&, ValueId)> may_overwrite;
  /// Of each buffer in the arena, in bytes.
  int64_t alignment = 64;
};

struct MemoryPlan {
  std::vector<Location> locations;
  int64_t arena_bytes = 0;
  /// For each step, whether its result is in place without it: a reshape, a channel slice or a concatenation.
  std::vector<bool> is_free;
  /// For each value, the concatenation that it is written straight into, if any.
  std::vector<std::optional<ValueId>> concatenated_into;
};

/// Gives every value a place. Values that are live together never overlap, unless the rules allow it.
/// `pitches` has one for each input and then each output, if they are not all dense.
MemoryPlan plan_memory(const Program& program, const MemoryRules& rules, std::span<const int64_t> pitches = {});

/// The first channel that a Gather takes, if it takes a range of the last axis and nothing else.
std::optional<int64_t> channel_slice_start(const Program& program, const Step& step);

}  // namespace mpsnn
