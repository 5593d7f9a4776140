// Depthwise convolution with a small square window. One vector of channels slides along a band of rows, with its
// weights and its unfinished sums in registers, so each source pixel is loaded once for all the results that read it.

#include "devices/cpu/kernels/activation.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

template <int Taps, int Stride, int Height>
void slide(const Band& given_band, Rows weights, const Destination& given) {
  // A source column feeds up to `open` results in each row. The first of them is the next to be finished.
  constexpr int lines = (Height - 1) * Stride + Taps, open = (Taps + Stride - 1) / Stride;
  const Band band = given_band;
  const Destination destination = given;
  const Activation activation = destination.activation ? *destination.activation : Activation{};
  int64_t steps[lines];
  MPSNN_UNROLL
  for (int line = 0; line < lines; ++line) steps[line] = band.lines[line].pitch;

  for_each_part(band.channels, [&](int64_t channel, Part access) MPSNN_LAMBDA {
    const Vector bias = destination.bias ? access.load(destination.bias + channel) : Vector(0.0f);
    Vector factors[Taps * Taps], sums[open][Height];
    MPSNN_UNROLL
    for (int tap = 0; tap < Taps * Taps; ++tap) factors[tap] = load(weights[tap] + channel);
    MPSNN_UNROLL
    for (int sum = 0; sum < open * Height; ++sum) sums[sum / Height][sum % Height] = bias;
    const float* pixels[lines];
    MPSNN_UNROLL
    for (int line = 0; line < lines; ++line)
      pixels[line] = band.lines[line][band.first_column > 0 ? band.first_column : 0] + channel;

    for (int64_t finished = 1 - open, column = band.first_column; finished < band.results; ++finished) {
      MPSNN_UNROLL
      for (int phase = 0; phase < Stride; ++phase, ++column) {
        if (static_cast<uint64_t>(column) >= static_cast<uint64_t>(band.columns)) continue;
        MPSNN_UNROLL
        for (int line = 0; line < lines; ++line) {
          const Vector value = access.load(pixels[line]);

          pixels[line] += steps[line];
          MPSNN_UNROLL
          for (int sum = 0; sum < open * Height; ++sum) {
            const int down = line - sum % Height * Stride, across = phase + (open - 1 - sum / Height) * Stride;
            if (down < 0 || down >= Taps || across >= Taps) continue;
            Vector& total = sums[sum / Height][sum % Height];
            total = xsimd::fma(value, factors[down * Taps + across], total);
          }
        }
      }
      if (finished >= 0) {
        if (destination.addend.data) {
          MPSNN_UNROLL
          for (int row = 0; row < Height; ++row)
            sums[0][row] += access.load(destination.addend[row * band.results + finished] + channel);
        }
        rectify(sums[0], &activation);
        MPSNN_UNROLL
        for (int row = 0; row < Height; ++row)
          access.store(destination.result[row * band.results + finished] + channel, sums[0][row]);
      }
      MPSNN_UNROLL
      for (int sum = 0; sum < open * Height; ++sum)
        sums[sum / Height][sum % Height] =
            sum / Height + 1 < open ? sums[(sum / Height + 1) % open][sum % Height] : bias;
    }
  });
  if (!needs_second_pass(&activation)) return;
  const int64_t pixels = Height * band.results, together = destination.result.pitch == band.channels ? pixels : 1;
  for (int64_t pixel = 0; pixel < pixels; pixel += together)
    finish_activation(given, &pixel, 1, together * band.channels);
}

template <int Taps, int Stride>
constexpr BandKernels square{
    Taps, Stride, {slide<Taps, Stride, 1>, slide<Taps, Stride, 2>, slide<Taps, Stride, 3>, slide<Taps, Stride, 4>}};

}  // namespace

void add_band_kernels(Kernels& kernels) {
  static constexpr BandKernels all[] = {square<3, 1>, square<3, 2>, square<5, 1>, square<5, 2>};
  static_assert(sizeof(all) == sizeof(kernels.bands));
  std::memcpy(kernels.bands, all, sizeof(all));
}

}  // namespace mpsnn::cpu::MPSNN_ISA
