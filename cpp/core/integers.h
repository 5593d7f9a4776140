#pragma once

#include <cstdint>

namespace mpsnn {

/// Division that rounds down, for a positive divisor.
constexpr int64_t floor_divide(int64_t value, int64_t divisor) { return value / divisor - (value % divisor < 0); }

/// Division that rounds up, for a positive divisor.
constexpr int64_t ceil_divide(int64_t value, int64_t divisor) { return value / divisor + (value % divisor > 0); }

constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_divide(value, multiple) * multiple; }

/// SplitMix64's finalizer over two words: the project's hash and its source of random bits.
constexpr uint64_t mix(uint64_t state, uint64_t word) {
  uint64_t bits = state + (word + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// Element `index` of the uniform [0, 1) sequence named `stream`. It is the same on every device.
constexpr float uniform(uint64_t stream, uint64_t index) {
  return static_cast<float>(mix(stream, index) >> 40) * 0x1p-24f;
}

}  // namespace mpsnn
