#include "passes/fold.h"

#include <bit>

#include "ops/scalar_math.h"

namespace mpsnn {
namespace {

uint64_t mix_shape(uint64_t version, const Shape& shape) {
  for (const int64_t size : shape) version = mix(version, size);
  return mix(version, shape.rank());
}

Tensor evaluate(const Formula& formula, std::vector<Tensor> operands, const Shape& shape) {
  for (Tensor& operand : operands) {
    if (operand.shape() != shape) operand = gather(operand, {shape, broadcast_strides(operand.shape(), shape)});
  }
  operands.resize(3, Tensor(operands[0]));
  const Tensor result = Tensor::empty(shape);
  const auto x = operands[0].floats(), y = operands[1].floats(), z = operands[2].floats(), values = result.floats();
  visit_function(formula.function, [&](auto tag) {
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] = evaluate<decltype(tag)::function, ScalarMath>(formula, x[index], y[index], z[index]);
    }
  });
  return result;
}

}  // namespace

Value fold(const Op& op, Values operands) {
  Builder& builder = *operands[0].builder;
  std::vector<Tensor> tensors;
  std::vector<Shape> shapes;
  uint64_t version = op.typed.index();
  int64_t largest = 0;
  for (const Value operand : operands) {
    const ValueInfo& info = builder.program().values[operand.id];
    if (!info.constant) return {};
    tensors.push_back(info.constant);
    shapes.push_back(info.shape);
    version = mix(version, info.version);
    largest = std::max(largest, info.shape.elements());
  }
  // A broadcast stays a step, rather than become a constant as large as an image.
  const auto is_compact = [&](const Shape& shape) { return shape.elements() > 0 && shape.elements() <= largest; };

  if (const auto* reshape = op.as<Reshape>()) {
    return builder.constant(tensors[0].reshaped(reshape->shape), mix_shape(version, reshape->shape));
  }
  if (const auto* copy = op.as<Gather>(); copy && is_compact(copy->view.shape)) {
    const View& view = copy->view;
    return builder.constant(gather(tensors[0], view),
                            mix_shape(mix_shape(mix(version, view.offset), view.shape), view.strides));
  }
  if (const auto* map = op.as<Map>(); map && is_compact(map->infer(shapes))) {
    for (const uint32_t word : std::bit_cast<std::array<uint32_t, 4>>(map->formula)) version = mix(version, word);
    return builder.constant(evaluate(map->formula, std::move(tensors), map->infer(shapes)), version);
  }
  return {};
}

}  // namespace mpsnn
