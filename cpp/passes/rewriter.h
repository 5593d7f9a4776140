#pragma once

#include "ops/builder.h"

namespace mpsnn {

/// Builds a new program from an old one, step by step.
class Rewriter {
 public:
  explicit Rewriter(const Program& old);

  Builder builder;

  /// The new value that stands for an old one.
  Value operator[](ValueId old);
  /// The new operands of an old step. Steps added from now on serve its nodes.
  std::vector<Value> enter(const Step& step);
  /// Adds an old step as it is, over `operands`.
  void copy(const Step& step, Values operands);
  void copy(const Step& step) { copy(step, enter(step)); }
  /// Lets `value` stand for an old one, in that one's format.
  void replace(ValueId old, Value value);

  std::vector<Value> outputs();
  Program finish(Values outputs);
  Program finish() { return finish(outputs()); }

 private:
  const Program& old_;
  std::vector<Value> values_;
};

/// For each value, the only step that reads it, once. It is -1 if there are others, or if the value is an output.
std::vector<int64_t> sole_readers(const Program& program);

}  // namespace mpsnn
