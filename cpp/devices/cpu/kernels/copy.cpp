#include "devices/cpu/kernels/simd.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

/// Row i of the result is column i of the source, which has `height` rows of `width`.
void transpose(Rows source, Rows result, int64_t height, int64_t width) {
  for_each_part(width, [&](int64_t column, Part across) MPSNN_LAMBDA {
    for_each_part(height, [&](int64_t row, Part down) MPSNN_LAMBDA {
      Vector block[lanes];
      MPSNN_UNROLL
      for (int index = 0; index < lanes; ++index)
        block[index] = row + index < height ? across.load(source[row + index] + column) : Vector(0.0f);
      // Each perfect shuffle rotates the bits of (row, lane) by one, so log2(lanes) of them swap the two.
      MPSNN_UNROLL
      for (int stage = 1; stage < lanes; stage *= 2) {
        Vector shuffled[lanes];
        MPSNN_UNROLL
        for (int index = 0; index < lanes / 2; ++index) {
          shuffled[2 * index] = interleave<0>(block[index], block[index + lanes / 2]);
          shuffled[2 * index + 1] = interleave<1>(block[index], block[index + lanes / 2]);
        }
        MPSNN_UNROLL
        for (int index = 0; index < lanes; ++index) block[index] = shuffled[index];
      }
      MPSNN_UNROLL
      for (int index = 0; index < lanes; ++index) {
        if (column + index < width) down.store(result[column + index] + row, block[index]);
      }
    });
  });
}

/// Between `Count` planes and dense pixels of that many channels. The compiler finds the shuffles.
template <int Count, bool ToPixels>
void interleave_planes(Rows planes, float* __restrict pixels, int64_t count) {
  float* __restrict const first = planes.data;
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    MPSNN_UNROLL
    for (int plane = 0; plane < Count; ++plane) {
      float &planar = first[plane * planes.pitch + pixel], &interleaved = pixels[pixel * Count + plane];
      ToPixels ? interleaved = planar : planar = interleaved;
    }
  }
}

/// Returns false if there are too many planes, and a general transposition is better.
template <bool ToPixels>
bool interleave_few_planes(Rows planes, int64_t plane_count, Rows pixels, int64_t pixel_count) {
  static constexpr decltype(&interleave_planes<2, ToPixels>) by_count[] = {
      interleave_planes<2, ToPixels>, interleave_planes<3, ToPixels>, interleave_planes<4, ToPixels>};
  if (plane_count < 2 || plane_count > 4 || pixels.pitch != plane_count) return false;
  by_count[plane_count - 2](planes, pixels.data, pixel_count);
  return true;
}

void copy(Strided source, Strided result, int64_t rows, int64_t columns) {
  const Rows from{source.data, source.row_step}, to{result.data, result.row_step};
  if (result.column_step == 1 && source.column_step == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns, [&](int64_t column, auto access)
                                   MPSNN_LAMBDA { access.store(to[row] + column, access.load(from[row] + column)); });
    }
  } else if (result.column_step == 1 && source.column_step == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      const Vector value(*from[row]);
      for_each_vector(columns,
                      [&](int64_t column, auto access) MPSNN_LAMBDA { access.store(to[row] + column, value); });
    }
  } else if (result.column_step == 1 && source.row_step == 1 && rows > 1) {
    const Rows by_column{source.data, source.column_step};
    if (interleave_few_planes<true>(by_column, columns, to, rows) ||
        interleave_few_planes<false>(to, rows, by_column, columns))
      return;
    transpose(by_column, to, columns, rows);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        to[row][column * result.column_step] = from[row][column * source.column_step];
    }
  }
}

MPSNN_INLINE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
MPSNN_INLINE float from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// A half's exponent and fraction, moved up 13 bits, are those of a float that is 2^112 times smaller.

MPSNN_INLINE float from_half(uint32_t half) {
  const uint32_t size = (half & 0x7FFF) << 13, special = size >= 0x7C00u << 13 ? 0x7F800000 : 0;
  return from_bits(bits_of(from_bits(size) * 0x1p112f) | special | (half & 0x8000) << 16);
}

MPSNN_INLINE uint16_t to_half(float value) {
  const uint32_t size = bits_of(__builtin_fabsf(value) * 0x1p-112f) >> 13 & 0x7FFF;
  return static_cast<uint16_t>(size | (bits_of(value) >> 16 & 0x8000));
}

template <class From, class To, class Convert>
MPSNN_INLINE void convert(const void* source, void* result, int64_t count, const Convert& element) {
  const From* __restrict const from = static_cast<const From*>(source);
  To* __restrict const to = static_cast<To*>(result);
  for (int64_t index = 0; index < count; ++index) to[index] = static_cast<To>(element(from[index]));
}

void widen(ChannelFormat format, const void* source, float* result, int64_t count) {
  switch (format) {
    case ChannelFormat::unorm8:
      return convert<uint8_t, float>(source, result, count, [](float code) { return code / 255; });
    case ChannelFormat::unorm16:
      return convert<uint16_t, float>(source, result, count, [](float code) { return code / 65535; });
    case ChannelFormat::float16:
      return convert<uint16_t, float>(source, result, count, [](uint32_t half) { return from_half(half); });
    case ChannelFormat::bfloat16:
      return convert<uint16_t, float>(source, result, count, [](uint32_t top) { return from_bits(top << 16); });
    case ChannelFormat::float32: std::memcpy(result, source, count * sizeof(float));
  }
}

void narrow(ChannelFormat format, const float* source, void* result, int64_t count) {
  switch (format) {
    case ChannelFormat::unorm8:
      return convert<float, uint8_t>(source, result, count,
                                     [](float value) { return static_cast<int>(value * 255 + 0.5f); });
    case ChannelFormat::unorm16:
      return convert<float, uint16_t>(source, result, count,
                                      [](float value) { return static_cast<int>(value * 65535 + 0.5f); });
    case ChannelFormat::float16:
      return convert<float, uint16_t>(source, result, count, [](float value) { return to_half(value); });
    case ChannelFormat::bfloat16:
      return convert<float, uint16_t>(source, result, count, [](float value) { return bits_of(value) >> 16; });
    case ChannelFormat::float32: std::memcpy(result, source, count * sizeof(float));
  }
}

}  // namespace

void add_copy_kernels(Kernels& kernels) {
  kernels.copy = copy;
  kernels.widen = widen;
  kernels.narrow = narrow;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
