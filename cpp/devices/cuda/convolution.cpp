#include "devices/cuda/convolution.h"

#include "devices/cuda/loop.h"

namespace mpsnn::cuda {
namespace {

/// Half precision where `decider` has it, unless `other` has the other kind.
ChannelFormat product_format(const Array& decider, const Array& other) {
  const bool clashes = is_half(other.format) && other.format != decider.format;
  return is_half(decider.format) && !clashes ? decider.format : ChannelFormat::float32;
}

}  // namespace

ChannelFormat ConvolutionStep::product_format() const { return cuda::product_format(result, source); }
ChannelFormat WeightGradientStep::product_format() const {
  return is_half(incoming.format) ? cuda::product_format(incoming, source) : ChannelFormat::float32;
}

View ConvolutionStep::grouped_weights() const {
  const Shape& shape = weights.shape;
  return View::of({op.groups, shape[0] / op.groups, shape[1], shape[2], shape[3]});
}

Array ConvolutionStep::packed_weights(Schedule& schedule, const View& from, const View& to, const Shape& shape,
                                      ChannelFormat format) const {
  std::vector<Array> origins{weights};
  if (scale) origins.push_back(*scale);
  const std::string recipe = text("weights", from.shape, from.strides, to.strides, scale && op.transposed);
  return schedule.derived(origins, recipe, shape, format, [&](const Array& packed) {
    if (!scale) return add_copy(schedule, from.shape, Access::of(weights, from), Access::of(packed, to));
    const Shape by_result = op.transposed ? Shape{from.shape[4], 0, 0, 0, 1} : Shape{from.shape[1], 1, 0, 0, 0};
    add_elementwise(schedule, {from.shape, from.shape, {{{Function::multiply}, {0, 1}}}, {{2, {}}}},
                    {Access::of(weights, from), {*scale, by_result}}, {Access::of(packed, to)});
  });
}

Source ConvolutionStep::kernel_source(const Array& packed) const {
  const std::vector<Array> reads = kernel_reads(packed);
  Source text = source_for(
      {{"Source", source}, {"Weights", packed}, {"Bias", reads[2]}, {"Residual", reads[3]}, {"Result", result}});
  text.constant(op.window).constant("images", source.shape[0]).constant("neuron", op.neuron);
  text.constant("source_channels", source.channels()).constant("result_channels", result.channels());
  text.constant("has_bias", bias.has_value()).constant("has_residual", residual.has_value());
  return text.constant("has_constant_weights", packed.is_constant && reads[2].is_constant);
}

std::vector<Array> ConvolutionStep::kernel_reads(const Array& packed) const {
  return {source, packed, bias.value_or(packed), residual.value_or(packed)};
}

int64_t ConvolutionStep::result_width() const {
  return std::min(result.vector_width(), residual.value_or(result).vector_width());
}

bool ConvolutionStep::is_complete_with_sums(const Shape& shape, ChannelFormat format) const {
  return !bias && !residual && op.neuron == Formula{} && library_can_write(result, shape, format);
}

void ConvolutionStep::add_epilogue(Schedule& schedule, const Array& sums) const {
  const Shape& shape = result.shape;
  std::vector<Access> operands{{sums, sums.strides()}};
  if (bias) operands.push_back(Access::of(*bias, shape));
  if (residual) operands.push_back(Access::of(*residual, shape));
  Elementwise pass{shape, shape, {}, {}};
  const int count = static_cast<int>(operands.size());
  const auto last = [&] {
    return pass.instructions.empty() ? 0 : count + static_cast<int>(pass.instructions.size()) - 1;
  };
  for (int term = 1; term < count; ++term) pass.instructions.push_back({{Function::add}, {last(), term}});
  pass.instructions.push_back({op.neuron, {last()}});
  pass.results = {{last(), {}}};
  add_elementwise(schedule, pass, operands, {Access::of(result, shape)});
}

bool library_can_write(const Array& array, const Shape& shape, ChannelFormat format) {
  return !array.is_external && array.is_dense() && array.is_aligned(Array::base_alignment) && array.shape == shape &&
         array.format == format;
}

std::optional<Window> adjoint(const Window& window) {
  if (window.rows.stride != 1 || window.columns.stride != 1) return std::nullopt;
  const auto turned = [](const WindowAxis& axis) {
    return WindowAxis{axis.result, axis.source, axis.taps, 1, axis.dilation, axis.extent() - 1 - axis.before};
  };
  return Window{turned(window.rows), turned(window.columns)};
}

Array staged(Schedule& schedule, const Array& image, ChannelFormat format, int64_t channels, bool must_be_dense) {
  const bool is_aligned = image.is_aligned(Array::base_alignment) && (image.is_dense() || image.pitch % 8 == 0);
  if (!image.is_external && image.format == format && image.channels() == channels && is_aligned &&
      (image.is_dense() || !must_be_dense)) {
    return image;
  }
  const Shape shape = image.shape.with(-1, channels);
  const Array copy = channels == image.channels() ? schedule.scratch(shape, format) : schedule.allocate(shape, format);
  add_copy(schedule, image.shape, Access::of(image, image.shape), {copy, copy.strides()});
  return copy;
}

}  // namespace mpsnn::cuda
