#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ops/function.h"
#include "ops/reduction.h"
#include "ops/value.h"

namespace mpsnn {

/// One scalar function of operands that broadcast as NumPy's do.
struct Map {
  Formula formula;

  std::string describe() const { return std::string(name(formula.function)); }
  Shape infer(Shapes operands) const;
  bool is_differentiable(size_t operand) const;
  Value gradient(const Backward& backward) const;
  bool operator==(const Map&) const = default;
};

/// Maps and reductions fused into one pass over `shape`, to which every operand broadcasts.
/// Registers are numbered operands first, then one for each instruction.
struct Elementwise {
  static constexpr size_t max_operands = 12, max_instructions = 48, max_results = 8;

  struct Instruction {
    Formula formula;
    std::array<int, 3> registers;
    bool operator==(const Instruction&) const = default;
  };
  struct Result {
    int source_register;
    /// If set, the register is reduced to `reduced_shape`.
    std::optional<Combine> combine;
    bool operator==(const Result&) const = default;
  };

  Shape shape;
  /// `shape`, with 1 along the axes that are reduced.
  Shape reduced_shape;
  std::vector<Instruction> instructions;
  std::vector<Result> results;

  std::string describe() const;
  std::vector<Shape> infer(Shapes operands) const;
  bool operator==(const Elementwise&) const = default;
};

/// Uniform numbers in [0, 1): element i is `uniform(stream(counter), i)`. The operand is the run counter.
struct Random {
  Shape shape;
  uint64_t seed;

  /// A count travels as two floats of 24 bits each, which hold it exactly.
  static Tensor counter(int64_t count);
  constexpr uint64_t stream(const float* counter) const {
    return mix(mix(seed, static_cast<uint64_t>(counter[0])), static_cast<uint64_t>(counter[1]));
  }

  std::string describe() const { return "random"; }
  Shape infer(Shapes) const { return shape; }
  bool is_differentiable(size_t) const { return false; }
  bool operator==(const Random&) const = default;
};

/// The shape that two shapes broadcast to.
Shape broadcast(const Shape& first, const Shape& second);
/// The steps that walk a dense array of `shape` as if it had been broadcast to `target`.
Shape broadcast_strides(const Shape& shape, const Shape& target);

Value map(const Formula& formula, Value x, Value y = {}, Value z = {});
/// A constant of rank zero, in the program of `beside`.
Value scalar(Value beside, float value);

Value operator+(Value x, Value y);
Value operator-(Value x, Value y);
Value operator*(Value x, Value y);
Value operator/(Value x, Value y);
/// `a * x + b`, which adds no step if that is x.
Value linear(Value x, double a, double b);
inline Value operator-(Value x) { return linear(x, -1, 0); }
inline Value operator+(Value x, double y) { return linear(x, 1, y); }
inline Value operator-(Value x, double y) { return linear(x, 1, -y); }
inline Value operator-(double x, Value y) { return linear(y, -1, x); }
inline Value operator*(Value x, double y) { return linear(x, y, 0); }
Value operator/(Value x, double y);
Value operator/(double x, Value y);

inline Value abs(Value x) { return map({Function::absolute}, x); }
inline Value exp(Value x) { return map({Function::exp}, x); }
inline Value log(Value x) { return map({Function::log}, x); }
inline Value sqrt(Value x) { return map({Function::sqrt}, x); }
inline Value sigmoid(Value x) { return map({Function::sigmoid}, x); }
inline Value pow(Value x, float exponent) { return map({Function::power, 1, 0, exponent}, x); }
inline Value minimum(Value x, Value y) { return map({Function::minimum}, x, y); }
inline Value maximum(Value x, Value y) { return map({Function::maximum}, x, y); }
inline Value multiply_add(Value x, Value y, Value z) { return map({Function::multiply_add}, x, y, z); }
inline Value select(Value condition, Value x, Value y) { return map({Function::select}, condition, x, y); }
/// x where `condition` is not zero, and zero elsewhere whatever x holds.
inline Value where(Value condition, Value x) { return select(condition, x, scalar(x, 0)); }
/// 1 where `x comparison y` holds, otherwise 0.
inline Value compare(Value x, Function comparison, Value y) { return map({comparison}, x, y); }
inline Value compare(Value x, Function comparison, float y) { return compare(x, comparison, scalar(x, y)); }
/// Adds no step if both bounds are infinite.
Value clamp(Value x, float least, float most);
Value sign(Value x);

}  // namespace mpsnn
