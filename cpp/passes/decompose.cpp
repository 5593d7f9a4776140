#include "passes/passes.h"
#include "passes/rewriter.h"

namespace mpsnn {
namespace {

template <class T>
concept Whole = requires(const T& op, Values operands) { op.decompose(operands); };

bool is_whole(const Op& op) {
  return op.visit([]<class T>(const T&) { return Whole<T>; });
}

Value parts_of(const Op& op, Values operands) {
  return op.visit([&]<class T>(const T& typed) {
    if constexpr (Whole<T>) return typed.decompose(operands);
    return Value{};
  });
}

}  // namespace

Program decompose(Program program, const std::function<bool(const Program&, const Step&)>& keep) {
  const auto splits = [&](const Step& step) { return is_whole(step.op) && !keep(program, step); };
  // Parts can be whole ops in turn, a few levels deep.
  while (std::ranges::any_of(program.steps, splits)) {
    Rewriter rewriter(program);
    for (const Step& step : program.steps) {
      splits(step) ? rewriter.replace(step.outputs[0], parts_of(step.op, rewriter.enter(step))) : rewriter.copy(step);
    }
    program = simplify(rewriter.finish());
  }
  return program;
}

}  // namespace mpsnn
