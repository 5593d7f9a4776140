#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {

std::string Convolution::describe() const {
  std::string kind = transposed ? "convolution_transpose" : "convolution";
  if (has_residual) kind += "+add";
  if (neuron.function != Function::identity) kind += text('+', name(neuron.function));
  return kind;
}

Shape Convolution::infer(Shapes operands) const {
  const Shape &source = operands[0], &weights = operands[1];
  const int64_t expected = transposed ? weights[0] : weights[3] * groups;
  if (source[3] != expected) fail("weights expect ", expected, " input channels, but the source has ", source[3]);
  if (transposed) return {source[0], window.rows.source, window.columns.source, weights[3] * groups};
  return {source[0], window.rows.result, window.columns.result, weights[0]};
}

Value Convolution::gradient(const Backward& backward) const {
  const Value incoming = backward.incoming, source = backward.operands[0];
  switch (backward.operand) {
    case 0: return add_step(Convolution{window, groups, !transposed}, {incoming, backward.operands[1]});
    case 1:
      // <g, adjoint(x)> = <convolution(g), x>, so in a transposed convolution the two images trade places.
      return transposed ? add_step(ConvolutionWeightGradient{window, groups}, {incoming, source})
                        : add_step(ConvolutionWeightGradient{window, groups}, {source, incoming});
    default: return sum_to(incoming, backward.operands[2].shape());
  }
}

View adjoint_weights(const Shape& weights, int64_t groups) {
  const View grouped = View::of({groups, weights[0] / groups, weights[1], weights[2], weights[3]});
  return grouped.reversed(2).reversed(3).transposed({0, 4, 2, 3, 1});
}

Shape ConvolutionWeightGradient::infer(Shapes operands) const {
  return {operands[1][3], window.rows.taps, window.columns.taps, operands[0][3] / groups};
}

Value ConvolutionWeightGradient::gradient(const Backward& backward) const {
  const bool of_source = backward.operand == 0;
  return add_step(Convolution{window, groups, of_source}, {backward.operands[of_source], backward.incoming});
}

Shape GramMatrix::infer(Shapes operands) const { return {operands[0][0], 1, operands[0][3], operands[0][3]}; }

Value GramMatrix::decompose(Values operands) const {
  // With each image as a group of channels, this is the weight gradient of a 1x1 convolution.
  const Shape shape = operands[0].shape();
  const Value grouped = reshape(transpose(operands[0], {1, 2, 0, 3}), {1, shape[1], shape[2], shape[0] * shape[3]});
  const ConvolutionWeightGradient products{Window::pointwise(shape[1], shape[2]), shape[0]};
  return reshape(add_step(products, {grouped, grouped}), infer({&shape, 1}));
}

}  // namespace mpsnn
