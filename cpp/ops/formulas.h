#pragma once

// Each scalar formula, written once for every device.
//
// `Math` supplies a number type, Math::Number, which may be a SIMD vector, and these functions on it:
// select(mask, x, y), fma, abs, exp, expm1, log, log1p, pow, sqrt, tanh, erf, floor, and
// round_to(format, x), which rounds to the nearest value that a ChannelFormat can store.
// A NaN in an operand gives NaN, except through comparisons, mask and select.

#include "mpsnn/tensor.h"
#include "ops/function.h"

#ifdef __CUDACC__
#define MPSNN_FORMULA __host__ __device__ __forceinline__
#else
#define MPSNN_FORMULA [[gnu::always_inline]] inline
#endif

namespace mpsnn {

template <Function F>
struct FunctionTag {
  static constexpr Function function = F;
};

/// Calls `visitor(FunctionTag<function>{})`, which moves the switch out of a kernel's inner loop.
template <class Visitor>
MPSNN_FORMULA decltype(auto) visit_function(Function function, Visitor&& visitor) {
#define MPSNN_CASE(name, operands) \
  case Function::name: return visitor(FunctionTag<Function::name>{});
  switch (function) { MPSNN_FUNCTIONS(MPSNN_CASE) }
#undef MPSNN_CASE
  __builtin_unreachable();
}

/// Function F of the operands x, y and z, with the constants of `formula`.
template <Function F, class Math, class Number = typename Math::Number>
MPSNN_FORMULA Number evaluate(const Formula& formula, Number x, Number y, Number z) {
  using enum Function;
  [[maybe_unused]] const Number a(formula.a), b(formula.b), c(formula.c), zero(0.0f), one(1.0f);
  [[maybe_unused]] const auto at_least = [](Number v, Number bound) { return Math::select(v < bound, bound, v); };
  [[maybe_unused]] const auto at_most = [](Number v, Number bound) { return Math::select(v > bound, bound, v); };
  // A slope of zero must give zero, where a product would turn -infinity into NaN.
  [[maybe_unused]] const auto leak = [&](Number v) {
    return formula.a == 0 ? at_least(v, zero) : Math::select(v < zero, a * v, v);
  };

  // clang-format off
  if constexpr (F == identity) return x;
  else if constexpr (F == relu) return leak(x);
  else if constexpr (F == linear) return Math::fma(a, x, b);
  else if constexpr (F == sigmoid) return one / (one + Math::exp(-x));
  else if constexpr (F == hard_sigmoid) return at_most(at_least(Math::fma(a, x, b), zero), one);
  else if constexpr (F == tanh) return a * Math::tanh(b * x);
  else if constexpr (F == absolute) return Math::abs(x);
  // ln(1 + e^t) = max(t, 0) + ln(1 + e^-|t|), which cannot overflow.
  else if constexpr (F == soft_plus) return a * (at_least(b * x, zero) + Math::log1p(Math::exp(-Math::abs(b * x))));
  else if constexpr (F == soft_sign) return x / (one + Math::abs(x));
  else if constexpr (F == elu) return Math::select(x < zero, a * Math::expm1(x), x);
  else if constexpr (F == prelu) return Math::select(x < zero, x * y, x);
  else if constexpr (F == relun) return at_most(leak(x), b);
  else if constexpr (F == power) return Math::pow(Math::fma(a, x, b), formula.c);
  else if constexpr (F == exponential) return Math::exp(Math::fma(a, x, b) * Math::log(c));
  else if constexpr (F == logarithm) return Math::log(Math::fma(a, x, b)) / Math::log(c);
  else if constexpr (F == gelu) return Number(0.5f) * x * (one + Math::erf(x * Number(0.70710678f)));
  else if constexpr (F == silu) return x / (one + Math::exp(-x));
  else if constexpr (F == silu_gradient) {
    const Number gate = one / (one + Math::exp(-y));
    return x * Math::fma(y * gate, one - gate, gate);
  }
  else if constexpr (F == hard_swish) return x * at_most(at_least(Math::fma(x, Number(1 / 6.0f), Number(0.5f)), zero), one);
  else if constexpr (F == clamp) return at_most(at_least(x, a), b);
  else if constexpr (F == exp) return Math::exp(x);
  else if constexpr (F == log) return Math::log(x);
  else if constexpr (F == sqrt) return Math::sqrt(x);
  else if constexpr (F == erf) return Math::erf(x);
  else if constexpr (F == floor) return Math::floor(x);
  else if constexpr (F == round_to_format) return Math::round_to(static_cast<ChannelFormat>(formula.a), x);
  else if constexpr (F == add) return x + y;
  else if constexpr (F == subtract) return x - y;
  else if constexpr (F == multiply) return x * y;
  else if constexpr (F == divide) return x / y;
  else if constexpr (F == minimum) return Math::select(y == y, at_most(x, y), y);
  else if constexpr (F == maximum) return Math::select(y == y, at_least(x, y), y);
  else if constexpr (F == equal) return Math::select(x == y, one, zero);
  else if constexpr (F == not_equal) return Math::select(x == y, zero, one);
  else if constexpr (F == less) return Math::select(x < y, one, zero);
  else if constexpr (F == less_or_equal) return Math::select(x <= y, one, zero);
  else if constexpr (F == greater) return Math::select(x > y, one, zero);
  else if constexpr (F == greater_or_equal) return Math::select(x >= y, one, zero);
  // The gradient x of a clamp to (a, b) that gave y.
  else if constexpr (F == mask) return Math::select(y > a, Math::select(y < b, x, zero), zero);
  else if constexpr (F == multiply_add) return Math::fma(x, y, z);
  else if constexpr (F == select) return Math::select(x == zero, z, y);
  else static_assert(F != F, "a function has no formula");
  // clang-format on
}

}  // namespace mpsnn
