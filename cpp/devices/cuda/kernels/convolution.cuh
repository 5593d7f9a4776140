#pragma once

// What the convolution kernels share. Any scale is already in the weights.

struct Operands {
  Source source;
  Weights weights;
  Bias bias;
  Residual residual;
  Result result;

  Operands resolved() const {
    return {source.resolved(), weights.resolved(), bias.resolved(), residual.resolved(), result.resolved()};
  }

  template <int width>
  Floats<width> load_bias(int channel) const {
    Floats<width> values;
    UNROLLED for (int lane = 0; lane < width; ++lane) values[lane] = has_bias ? bias[channel + lane] : 0;
    return values;
  }

  /// Adds the residual to sums that hold the bias, applies the neuron, and stores the result.
  template <int width>
  void finish(Index pixel, int channel, Floats<width> sums) const {
    if constexpr (has_residual) {
      const auto other = residual.load<width>(pixel, channel);
      UNROLLED for (int lane = 0; lane < width; ++lane) sums[lane] += other[lane];
    }
    UNROLLED for (int lane = 0; lane < width; ++lane) sums[lane] = neuron(sums[lane]);
    result.store(pixel, channel, sums);
  }
};
