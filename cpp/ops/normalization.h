#pragma once

#include <string>

#include "ops/value.h"
#include "ops/window.h"

namespace mpsnn {

/// `gamma * (x - mean) / sqrt(variance + epsilon) + beta`, with one gamma and one beta for each channel.
/// Operands: x, gamma, beta, and for stored statistics, mean and variance.
struct Normalization {
  /// What each mean and variance covers.
  enum class Statistics {
    stored,
    batch,  ///< One channel of every image.
    group,  ///< One group of channels of one image. Instance normalization has a group for each channel.
    pixel,  ///< The channels of one pixel.
  };
  Statistics statistics;
  float epsilon;
  int64_t groups = 1;

  std::string describe() const { return "normalization"; }
  Shape infer(Shapes operands) const { return operands[0]; }
  Value decompose(Values operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Normalization&) const = default;
};

/// MPS's three normalizations over a sliding window, by their formulas in docs/nodes.md.
struct WindowNormalization {
  enum class Type { spatial, local_contrast, cross_channel };
  Type type;
  int64_t size;
  float alpha, beta, delta;
  /// Only local contrast reads these.
  float p0 = 1, pm = 0, ps = 1;

  std::string describe() const { return "window_normalization"; }
  Shape infer(Shapes operands) const { return operands[0]; }
  Value decompose(Values operands) const;
  bool operator==(const WindowNormalization&) const = default;
};

struct MeanAndVariance {
  Value mean, variance;
};

/// The mean and the biased variance of each channel over a whole batch, each of shape (C,).
MeanAndVariance batch_statistics(Value x);

/// The mean of each window of a same-size pool, with zeros outside the image.
Value local_mean(Value x, Pair size);

}  // namespace mpsnn
