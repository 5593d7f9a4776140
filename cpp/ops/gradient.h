#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/value.h"

namespace mpsnn {

struct Op;

/// The gradient of one operand of a forward step. It stays whole until a device decomposes it by the forward op's
/// rule, so that MPS can take its own gradient node instead.
/// Operands: the incoming gradient, the forward result, then the forward operands.
struct Gradient {
  std::shared_ptr<const Op> forward;
  size_t operand;

  std::string describe() const;
  Shape infer(Shapes operands) const { return operands[2 + operand]; }
  Value decompose(Values operands) const;
  bool operator==(const Gradient& other) const;
};

/// Its operand, under a new name to differentiate with respect to. simplify() removes it before a device sees it.
struct Alias {
  bool stops_gradient = false;

  std::string describe() const { return "alias"; }
  Shape infer(Shapes operands) const { return operands[0]; }
  bool is_differentiable(size_t) const { return !stops_gradient; }
  Value gradient(const Backward& backward) const { return backward.incoming; }
  bool operator==(const Alias&) const = default;
};

Value alias(Value x);
Value stop_gradient(Value x);

/// Adds the backward pass from `result`, whose gradient is `incoming`, and returns the gradient of each target.
/// A target that `result` does not depend on gets zeros.
std::vector<Value> backpropagate(Value result, Value incoming, Values targets);

}  // namespace mpsnn
