#pragma once

#include <string_view>

namespace mpsnn {

// Every scalar function, with its number of operands. formulas.h defines them.
// The first sixteen are MPSCNNNeuronType, in its order.
// clang-format off
#define MPSNN_FUNCTIONS(X)                                                                             \
  X(identity, 1) X(relu, 1) X(linear, 1) X(sigmoid, 1) X(hard_sigmoid, 1) X(tanh, 1) X(absolute, 1)    \
  X(soft_plus, 1) X(soft_sign, 1) X(elu, 1) X(prelu, 2) X(relun, 1) X(power, 1) X(exponential, 1)      \
  X(logarithm, 1) X(gelu, 1) X(silu, 1) X(silu_gradient, 2) X(hard_swish, 1) X(clamp, 1) X(exp, 1)     \
  X(log, 1) X(sqrt, 1) X(erf, 1) X(floor, 1) X(round_to_format, 1) X(add, 2) X(subtract, 2)            \
  X(multiply, 2) X(divide, 2) X(minimum, 2) X(maximum, 2) X(equal, 2) X(not_equal, 2) X(less, 2)       \
  X(less_or_equal, 2) X(greater, 2) X(greater_or_equal, 2) X(mask, 2) X(multiply_add, 3) X(select, 3)
// clang-format on

#define MPSNN_ENUMERATOR(name, operands) name,
#define MPSNN_NAME(name, operands) #name,
#define MPSNN_OPERANDS(name, operands) operands,
enum class Function { MPSNN_FUNCTIONS(MPSNN_ENUMERATOR) };
inline constexpr std::string_view function_names[] = {MPSNN_FUNCTIONS(MPSNN_NAME)};
inline constexpr int function_operands[] = {MPSNN_FUNCTIONS(MPSNN_OPERANDS)};
#undef MPSNN_ENUMERATOR
#undef MPSNN_NAME
#undef MPSNN_OPERANDS

constexpr std::string_view name(Function function) { return function_names[static_cast<int>(function)]; }
constexpr int operand_count(Function function) { return function_operands[static_cast<int>(function)]; }

/// Whether a function takes only an instruction or two.
constexpr bool is_simple(Function f) {
  return f == Function::identity || f == Function::relu || f == Function::relun || f == Function::linear ||
         f == Function::clamp || f == Function::absolute || (f >= Function::add && f != Function::divide);
}

/// A scalar function with its constants, which have MPS's names.
struct Formula {
  Function function = Function::identity;
  float a = 0, b = 0, c = 0;

  bool operator==(const Formula&) const = default;
};

}  // namespace mpsnn
