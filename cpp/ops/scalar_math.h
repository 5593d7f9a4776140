#pragma once

#include <cmath>

#include "ops/formulas.h"

namespace mpsnn {

/// The `Math` of formulas.h for one float at a time on the host.
struct ScalarMath {
  using Number = float;

  static float select(bool condition, float x, float y) { return condition ? x : y; }
  static float fma(float x, float y, float z) { return std::fma(x, y, z); }
  static float abs(float x) { return std::abs(x); }
  static float exp(float x) { return std::exp(x); }
  static float expm1(float x) { return std::expm1(x); }
  static float log(float x) { return std::log(x); }
  static float log1p(float x) { return std::log1p(x); }
  static float pow(float x, float exponent) { return std::pow(x, exponent); }
  static float sqrt(float x) { return std::sqrt(x); }
  static float tanh(float x) { return std::tanh(x); }
  static float erf(float x) { return std::erf(x); }
  static float floor(float x) { return std::floor(x); }

  static float round_to(ChannelFormat format, float x) {
    switch (format) {
      case ChannelFormat::unorm8: return to_unorm(x, 255);
      case ChannelFormat::unorm16: return to_unorm(x, 65535);
      case ChannelFormat::float16: return std::abs(x) >= 65520 ? x * INFINITY : to_precision(x, 11, -24);
      case ChannelFormat::bfloat16: return to_precision(x, 8, -133);
      case ChannelFormat::float32: break;
    }
    return x;
  }

 private:
  static float to_unorm(float x, float top) { return std::nearbyint(std::fmin(std::fmax(x, 0.0f), 1.0f) * top) / top; }

  /// Keeps `digits` significant bits, none of them below 2^least_exponent.
  static float to_precision(float x, int digits, int least_exponent) {
    if (x == 0 || !std::isfinite(x)) return x;
    const int exponent = std::max(std::ilogb(x) + 1 - digits, least_exponent);
    return std::ldexp(std::nearbyint(std::ldexp(x, -exponent)), exponent);
  }
};

}  // namespace mpsnn
