#pragma once

#include <optional>
#include <string>

#include "ops/function.h"
#include "ops/layout.h"
#include "ops/value.h"
#include "ops/window.h"

namespace mpsnn {

/// `neuron(scale * sum(weights * source) + bias + residual)` over NHWC images, with weights
/// [result channels][height][width][source channels / groups].
///
/// With `transposed` it is the adjoint of that sum, for the same window and weights: it takes an image of the
/// window's result size to one of its source size.
struct Convolution {
  Window window;
  int64_t groups = 1;
  bool transposed = false;
  /// One for each channel of the result.
  bool has_bias = false;

  // Only passes set these three, after gradients have been taken.
  bool has_scale = false;
  bool has_residual = false;
  Formula neuron = {};

  template <class T>
  struct Operands {
    T source, weights;
    std::optional<T> bias, scale, residual;
  };
  /// Names a step's inputs, which come in the order of Operands.
  template <class T>
  Operands<T> operands(std::span<const T> inputs) const {
    size_t next = 2;
    const auto take = [&](bool present) { return present ? std::optional(inputs[next++]) : std::nullopt; };
    return {inputs[0], inputs[1], take(has_bias), take(has_scale), take(has_residual)};
  }

  std::string describe() const;
  Shape infer(Shapes operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Convolution&) const = default;
};

/// Weights with their taps reversed and their inputs and outputs swapped within each group, as
/// [groups][inputs / groups][height][width][outputs / groups]. They give the adjoint convolution.
View adjoint_weights(const Shape& weights, int64_t groups);

/// The gradient of a convolution's weights, summed over the batch. Operands: its source, its result's gradient.
struct ConvolutionWeightGradient {
  Window window;
  int64_t groups = 1;

  std::string describe() const { return "convolution_weight_gradient"; }
  Shape infer(Shapes operands) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const ConvolutionWeightGradient&) const = default;
};

/// For each image, the sum over pixels of the outer product of its channels: (N, 1, C, C).
struct GramMatrix {
  std::string describe() const { return "gram_matrix"; }
  Shape infer(Shapes operands) const;
  Value decompose(Values operands) const;
  bool operator==(const GramMatrix&) const = default;
};

}  // namespace mpsnn
