#pragma once

#include <string>
#include <vector>

#include "ops/value.h"

namespace mpsnn {

/// A sparse matrix in compressed rows: result o is the sum of `weights[i] * source[indices[i]]` for i from
/// `starts[o]` up to `starts[o + 1]`.
struct Taps {
  int64_t source;
  std::vector<int64_t> starts{0};
  std::vector<int64_t> indices;
  std::vector<float> weights;

  explicit Taps(int64_t source) : source(source) {}
  static Taps identity(int64_t size);

  /// Adds to the current result. A weight of zero is dropped, so that it cannot carry a NaN.
  void add(int64_t index, double weight);
  void finish_result();

  int64_t results() const { return std::ssize(starts) - 1; }
  Taps transposed() const;
  bool operator==(const Taps&) const = default;
};

/// A separable linear map of the pixels of an image.
struct Resample {
  Taps rows, columns;

  std::string describe() const { return "resample"; }
  Shape infer(Shapes operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Resample&) const = default;
};

/// Interpolates an image. Samples beyond it take the nearest edge.
struct Resize {
  enum class Method {
    nearest,  ///< The pixel at the floor of the position.
    bilinear,
    lanczos,  ///< Three lobes, widened when shrinking.
    cubic,
  };
  /// Result o samples the source at `start + o * step`, where pixel centres are whole numbers.
  struct Axis {
    int64_t result;
    double start, step;
    bool operator==(const Axis&) const = default;
  };
  Method method;
  Axis rows, columns;
  double cubic_coefficient = -0.75;

  std::string describe() const { return "resize"; }
  Shape infer(Shapes operands) const;
  Value decompose(Values operands) const;
  bool operator==(const Resize&) const = default;
};

}  // namespace mpsnn
