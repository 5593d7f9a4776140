#pragma once

#include "devices/cpu/kernels/simd.h"
#include "ops/formulas.h"

namespace mpsnn::cpu::MPSNN_ISA {

/// The `Math` of formulas.h for whole vectors.
struct VectorMath {
  using Number = Vector;
  using Bits = xsimd::batch<uint32_t>;

  MPSNN_INLINE static Vector select(Vector::batch_bool_type mask, Vector x, Vector y) {
    return xsimd::select(mask, x, y);
  }
  MPSNN_INLINE static Vector fma(Vector x, Vector y, Vector z) { return xsimd::fma(x, y, z); }
  MPSNN_INLINE static Vector abs(Vector x) { return xsimd::abs(x); }
  MPSNN_INLINE static Vector exp(Vector x) { return xsimd::exp(x); }
  MPSNN_INLINE static Vector sqrt(Vector x) { return xsimd::sqrt(x); }
  MPSNN_INLINE static Vector floor(Vector x) { return xsimd::floor(x); }
  MPSNN_INLINE static Vector expm1(Vector x) { return keeping_nan(x, xsimd::expm1(x)); }
  MPSNN_INLINE static Vector log(Vector x) { return keeping_nan(x, xsimd::log(x)); }
  MPSNN_INLINE static Vector log1p(Vector x) { return keeping_nan(x, xsimd::log1p(x)); }
  MPSNN_INLINE static Vector tanh(Vector x) { return keeping_nan(x, xsimd::tanh(x)); }

  /// A minimax rational function, within 4e-7 of the value. It takes half as long as xsimd's two branches.
  MPSNN_INLINE static Vector erf(Vector x) {
    constexpr float above[] = {2.05008345e-6f, 2.84883915e-4f, 3.76565817e-3f,
                               0.0527488503f,  0.190407392f,   1.12837915f};
    constexpr float below[] = {3.80917379e-5f, 1.16254601e-3f, 0.0149692986f, 0.114109499f, 0.502076898f, 1};
    const Vector size = abs(x), square = x * x, one(1.0f);
    Vector top(above[0]), bottom(below[0]);
    MPSNN_UNROLL
    for (int term = 1; term < 6; ++term) {
      top = fma(top, square, Vector(above[term]));
      bottom = fma(bottom, square, Vector(below[term]));
    }
    return xsimd::copysign(select(size > Vector(3.92f), one, at_most(size * top / bottom, one)), x);
  }

  MPSNN_INLINE static Vector pow(Vector x, float exponent) {
    const Vector one(1.0f);
    const float size = __builtin_fabsf(exponent);
    const bool is_whole = exponent == __builtin_floorf(exponent);
    Vector power = one;
    if (is_whole && size <= 8) {
      for (int done = 0; done < static_cast<int>(size); ++done) power *= x;
    } else if (size == 0.5f || size == 0.75f) {
      power = size == 0.5f ? sqrt(x) : sqrt(x) * sqrt(sqrt(x));
    } else {
      const bool is_odd = is_whole && exponent / 2 != __builtin_floorf(exponent / 2);
      power = exp(Vector(exponent) * log(is_whole ? abs(x) : x));
      return is_odd ? xsimd::copysign(power, x) : power;
    }
    return exponent < 0 ? one / power : power;
  }

  MPSNN_INLINE static Vector round_to(ChannelFormat format, Vector x) {
    if (format == ChannelFormat::float16) {
      // Adding a power of two that is 2^13 times as large pushes out the bits that a half lacks.
      const Vector size = abs(x), exponent = size & Vector(__builtin_inff());
      const Vector shift = at_least(exponent, Vector(0x1p-14f)) * Vector(0x1p13f);
      return xsimd::copysign(select(size >= Vector(65520.0f), Vector(__builtin_inff()), (size + shift) - shift), x);
    }
    if (format == ChannelFormat::bfloat16) {
      const Bits bits = xsimd::bitwise_cast<uint32_t>(x);
      return keeping_nan(x,
                         xsimd::bitwise_cast<float>((bits + Bits(0x7FFF) + (bits >> 16 & Bits(1))) & Bits(0xFFFF0000)));
    }
    if (format == ChannelFormat::float32) return x;
    const Vector top(format == ChannelFormat::unorm8 ? 255.0f : 65535.0f), zero(0.0f);
    return xsimd::nearbyint(select(x > zero, at_most(x, Vector(1.0f)), zero) * top) / top;
  }

 private:
  MPSNN_INLINE static Vector keeping_nan(Vector x, Vector result) { return select(x == x, result, x); }
};

/// A function of two vectors that has no constants.
template <Function F>
MPSNN_INLINE Vector apply(Vector x, Vector y) {
  return evaluate<F, VectorMath>({}, x, y, y);
}

}  // namespace mpsnn::cpu::MPSNN_ISA
