#pragma once

#include <cstdint>
#include <span>

#include "mpsnn/tensor.h"

namespace mpsnn {

class Builder;

/// An index into Program::values.
using ValueId = uint32_t;

/// An array in a program that is being built. Functions on values add steps, so rules read like their formulas.
struct Value {
  Builder* builder = nullptr;
  ValueId id = 0;

  explicit operator bool() const { return builder != nullptr; }
  Shape shape() const;
  ChannelFormat format() const;
};

using Values = std::span<const Value>;
using Shapes = std::span<const Shape>;

/// What a gradient rule is asked: given the gradient of a step's result, the gradient of one of its operands.
struct Backward {
  Value incoming;
  Value result;
  Values operands;
  size_t operand;
};

}  // namespace mpsnn
