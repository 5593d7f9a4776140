#include "ops/builder.h"

#include <bit>

namespace mpsnn {
namespace {

std::vector<Shape> as_list(const Shape& shape) { return {shape}; }
std::vector<Shape> as_list(std::vector<Shape> shapes) { return shapes; }

bool keeps_format(const Op& op) { return op.as<Reshape>() || op.as<Alias>(); }

}  // namespace

Shape Value::shape() const { return builder->program().values[id].shape; }
ChannelFormat Value::format() const { return builder->program().values[id].format; }

Value Builder::new_value(ValueInfo info) {
  info.shape.elements();  // Refuses a size that would overflow.
  program_.values.push_back(std::move(info));
  return value(static_cast<ValueId>(program_.values.size() - 1));
}

Value Builder::input(const Shape& shape, ChannelFormat format) {
  const Value input = new_value({shape, format});
  program_.inputs.push_back(input.id);
  return input;
}

Value Builder::constant(const Tensor& tensor, uint64_t version) {
  if (tensor.shape().rank() == 0) return scalar(tensor.floats()[0]);
  return new_value({.shape = tensor.shape(), .constant = tensor, .version = version});
}

Value Builder::scalar(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  const auto [entry, is_new] = scalars_.try_emplace(bits);
  if (is_new)
    entry->second = new_value({.shape = {}, .constant = Tensor::filled({}, number), .version = mix(1, bits)}).id;
  return value(entry->second);
}

Value Builder::add(Op op, Values operands, ChannelFormat format) {
  if (keeps_format(op)) format = operands[0].format();
  return add_with_results(std::move(op), operands, {&format, 1})[0];
}

std::vector<Value> Builder::add_with_results(Op op, Values operands, std::span<const ChannelFormat> formats) {
  Step step{std::move(op), {}, {}, nodes};
  std::vector<Shape> shapes;
  for (const Value operand : operands) {
    step.inputs.push_back(operand.id);
    shapes.push_back(operand.shape());
  }
  std::vector<Value> results;
  for (const Shape& shape : step.op.visit([&](const auto& typed) { return as_list(typed.infer(shapes)); })) {
    const ChannelFormat format = formats.empty() ? ChannelFormat::float32 : formats[results.size()];
    results.push_back(new_value({shape, format, std::ssize(program_.steps)}));
    step.outputs.push_back(results.back().id);
  }
  program_.steps.push_back(std::move(step));
  return results;
}

Value Builder::stored_as(Value stored, ChannelFormat format) {
  if (stored.format() == format) return stored;
  const Step* step = program_.producer(stored.id);
  // A value that was already rounded must stay so.
  if (!step || step->op.as<Alias>() || step->outputs.size() > 1 || stored.format() != ChannelFormat::float32) {
    return add(Map{}, {&stored, 1}, format);
  }
  Op op = step->op;
  std::vector<Value> operands;
  for (const ValueId input : step->inputs) operands.push_back(value(input));
  if (op.as<Reshape>()) operands[0] = stored_as(operands[0], format);
  return add(std::move(op), operands, format);
}

Program Builder::finish(Values outputs) {
  for (const Value output : outputs) program_.outputs.push_back(output.id);
  return std::move(program_);
}

}  // namespace mpsnn
