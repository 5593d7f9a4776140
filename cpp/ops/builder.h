#pragma once

#include <unordered_map>

#include "ops/program.h"

namespace mpsnn {

/// Appends values and steps to a program. Values point at their builder, so it cannot move.
class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;

  Value input(const Shape& shape, ChannelFormat format = ChannelFormat::float32);
  Value constant(const Tensor& tensor, uint64_t version = next_version());
  Value scalar(float value);

  /// Checks the operands by the op's shape rule. A Reshape or an Alias keeps its operand's format.
  Value add(Op op, Values operands, ChannelFormat format = ChannelFormat::float32);
  /// For an op with several results. Without `formats` they are float32.
  std::vector<Value> add_with_results(Op op, Values operands, std::span<const ChannelFormat> formats = {});
  /// `value` in another format: the step that made it is added again to write that format, where it can be.
  Value stored_as(Value value, ChannelFormat format);

  Value value(ValueId id) { return {this, id}; }
  const Program& program() const { return program_; }
  Program finish(Values outputs);

  /// The nodes that new steps serve.
  std::vector<size_t> nodes;

 private:
  Value new_value(ValueInfo info);

  Program program_;
  /// By their bits.
  std::unordered_map<uint32_t, ValueId> scalars_;
};

inline Value add_step(Op op, std::initializer_list<Value> operands) {
  return operands.begin()->builder->add(std::move(op), operands);
}

}  // namespace mpsnn
