// A strip keeps one sum for each of its results in registers, so each source pixel is loaded once for all the taps
// that read it.

#include "devices/cpu/kernels/activation.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

constexpr int width = Strip::width;

/// Calls `use(result, tap, value)` for each tap of each result, over one line of a strip.
template <int Taps, int Stride, class Access, class Use>
MPSNN_INLINE void for_each_tap(const Strip& strip, int64_t line, int64_t channel, Access access, const Use& use) {
  constexpr int span = (width - 1) * Stride + Taps;
  MPSNN_UNROLL
  for (int pixel = 0; pixel < span; ++pixel) {
    const Vector value = access.load(strip.pixels[line * span + pixel] + channel);
    MPSNN_UNROLL
    for (int tap = 0; tap < Taps; ++tap) {
      const int start = pixel - tap;
      if (start >= 0 && start % Stride == 0 && start / Stride < width) use(start / Stride, tap, value);
    }
  }
}

template <int Taps, int Stride>
void forward(const Strip& given_strip, Rows weights, const Destination& given, int64_t count, int64_t step) {
  const Strip strip = given_strip;
  const Destination destination = given;
  for_each_vector(strip.channels, [&](int64_t channel, auto access) MPSNN_LAMBDA {
    Vector sums[width];
    const Vector bias = destination.bias ? access.load(destination.bias + channel) : Vector(0.0f);
    MPSNN_UNROLL
    for (Vector& sum : sums) sum = bias;
    for (int64_t line = 0; line < strip.lines; ++line) {
      Vector factors[Taps];
      MPSNN_UNROLL
      for (int tap = 0; tap < Taps; ++tap) factors[tap] = load(weights[line * Taps + tap] + channel);
      for_each_tap<Taps, Stride>(strip, line, channel, access, [&](int result, int tap, Vector value) MPSNN_LAMBDA {
        sums[result] = xsimd::fma(value, factors[tap], sums[result]);
      });
    }
    if (destination.addend.data) {
      MPSNN_UNROLL
      for (int result = 0; result < width; ++result) {
        if (result < count) sums[result] += access.load(destination.addend[result * step] + channel);
      }
    }
    rectify(sums, destination.activation);
    MPSNN_UNROLL
    for (int result = 0; result < width; ++result) {
      if (result < count) access.store(destination.result[result * step] + channel, sums[result]);
    }
  });
  if (!needs_second_pass(destination.activation)) return;
  int64_t rows[width];
  for (int result = 0; result < width; ++result) rows[result] = result * step;
  finish_activation(given, rows, count, strip.channels);
}

template <int Taps, int Stride>
void weight_gradient(const Strip& given_strip, Rows gradient, int64_t count, Rows weights) {
  const Strip strip = given_strip;
  for_each_vector(strip.channels, [&](int64_t channel, auto access) MPSNN_LAMBDA {
    Vector incoming[width];
    MPSNN_UNROLL
    for (int result = 0; result < width; ++result)
      incoming[result] = result < count ? access.load(gradient[result] + channel) : Vector(0.0f);
    for (int64_t line = 0; line < strip.lines; ++line) {
      Vector sums[Taps];
      for_each_tap<Taps, Stride>(strip, line, channel, access, [&](int result, int tap, Vector value) MPSNN_LAMBDA {
        sums[tap] = result == 0 ? value * incoming[0] : xsimd::fma(value, incoming[result], sums[tap]);
      });
      MPSNN_UNROLL
      for (int tap = 0; tap < Taps; ++tap) {
        float* const total = weights[line * Taps + tap] + channel;
        store(total, load(total) + sums[tap]);
      }
    }
  });
}

template <int Taps, int Stride>
constexpr DepthwiseKernels line{Taps, Stride, forward<Taps, Stride>, weight_gradient<Taps, Stride>};

}  // namespace

void add_depthwise_kernels(Kernels& kernels) {
  static constexpr DepthwiseKernels all[] = {line<2, 1>, line<3, 1>, line<3, 2>, line<5, 1>,
                                             line<5, 2>, line<7, 1>, line<1, 1>};
  static_assert(sizeof(all) == sizeof(kernels.depthwise));
  std::memcpy(kernels.depthwise, all, sizeof(all));
}

}  // namespace mpsnn::cpu::MPSNN_ISA
