#include "filters/weights.h"

#include <cmath>

#include "filters/families.h"

namespace mpsnn {
namespace {

/// The weights as they came, unless they are fresh. Any rearranging gives the node a parameter of its own.
class GivenWeights {
 public:
  GivenWeights(Setup& setup, const char* default_layout) : setup_(setup) {
    layout = setup.string("weights_layout", default_layout);
    setup.erase("weights_layout");
    const auto parameter = setup.parameter("weights");
    if (parameter && parameter->has_value()) tensor = original_ = parameter->value();
  }

  /// Reorders the axes, which `from` and `to` name by letters.
  void permute(std::string_view from, std::string_view to) {
    if (tensor.shape().rank() != std::ssize(from)) {
      fail("weights in the layout ", from, " have ", from.size(), " axes, got the shape ", tensor.shape());
    }
    Shape order;
    for (const char axis : to) order.push_back(static_cast<int64_t>(from.find(axis)));
    if (from != to) tensor = gather(tensor, View::of(tensor.shape()).transposed(order));
  }

  void finish() {
    dequantize();
    if (tensor.data() != original_.data() || tensor.shape() != original_.shape())
      setup_.set_parameter("weights", adopt_parameter(tensor));
  }

  Tensor tensor;
  std::string layout;

 private:
  /// 8-bit weights index a table of 256 values, or divide each output channel's range into 255 steps.
  void dequantize() {
    const auto table = setup_.take_parameter("weights_table"), ranges = setup_.take_parameter("weights_ranges");
    if (!table && !ranges) return;
    const int64_t channels = tensor.shape()[0], per_channel = tensor.shape().strides()[0];
    if (table && ranges) fail("takes weights_table or weights_ranges, not both");
    if (table && table->shape() != Shape{256}) fail("weights_table must have the shape (256,), got ", table->shape());
    if (ranges && ranges->shape() != Shape{channels, 2}) {
      fail("weights_ranges must have the shape ", Shape{channels, 2}, ", got ", ranges->shape());
    }
    tensor = tensor.clone();
    int64_t index = 0;
    for (float& weight : tensor.floats()) {
      if (!(weight >= 0 && weight <= 255) || weight != std::floor(weight)) {
        fail("quantized weights must be integers from 0 to 255, got ", weight);
      }
      const float* range = ranges ? &ranges->floats()[index++ / per_channel * 2] : nullptr;
      weight = range ? range[0] + (range[1] - range[0]) * weight / 255 : table->floats()[static_cast<size_t>(weight)];
    }
  }

  Setup& setup_;
  Tensor original_;
};

/// A flat list, as an MPS data source holds it, takes its shape from the other arguments.
Tensor unflatten(Setup& setup, const Tensor& flat) {
  if (!setup.has("channels") || !setup.has("kernel")) {
    fail("flat weights need channels and kernel; otherwise pass them with four axes, got the shape ", flat.shape());
  }
  const Pair kernel = setup.pair("kernel");
  const int64_t count = flat.shape()[0], groups = setup.has("groups") ? setup.integer("groups") : 1;
  const auto inputs = setup.flag("depthwise", false) ? groups : setup.known(0).channels;
  Shape shape{setup.integer("channels"), kernel.height, kernel.width, 1};
  shape[3] = inputs ? *inputs / groups : ceil_divide(count, shape.elements());
  if (shape.elements() != count) {
    fail("a ", kernel.height, 'x', kernel.width, " convolution from ", shape[3] * groups, " to ", shape[0],
         " channels needs ", shape.elements(), " weights, got ", count);
  }
  return flat.reshaped(shape);
}

/// Other frameworks keep a transposed convolution's weights as those of the convolution that it is the adjoint of.
Tensor from_adjoint(const Tensor& ihwo, int64_t groups) {
  const Shape shape = ihwo.shape();
  if (shape[0] % groups != 0) fail(groups, " groups do not divide the weights' ", shape[0], " input channels");
  return gather(ihwo, adjoint_weights(shape, groups))
      .reshaped({shape[3] * groups, shape[1], shape[2], shape[0] / groups});
}

}  // namespace

void arrange_convolution_weights(Setup& setup, bool transposed) {
  GivenWeights weights(setup, "OHWI");
  const std::string& layout = weights.layout;
  const std::vector<std::string_view> layouts = transposed
                                                    ? std::vector<std::string_view>{"OHWI", "IOHW", "HWOI"}
                                                    : std::vector<std::string_view>{"OHWI", "OIHW", "HWIO", "HWIM"};
  if (!std::ranges::count(layouts, layout))
    fail("weights_layout must be one of ", join(layouts), "; got \"", layout, '"');
  if (!weights.tensor) return;

  const Shape shape = weights.tensor.shape();
  const bool depthwise = !transposed && setup.flag("depthwise", false);
  if (layout == "OHWI" && shape.rank() == 1) {
    weights.tensor = unflatten(setup, weights.tensor);
  } else if (layout == "OHWI" && shape.rank() == 3 && depthwise) {
    weights.tensor = weights.tensor.reshaped({shape[0], shape[1], shape[2], 1});
  } else if (layout == "HWIM" || (layout == "HWIO" && depthwise && shape.rank() == 4 && shape[2] > 1)) {
    // Keras's depthwise order: output channel c * M + m comes from input channel c.
    weights.permute("HWIM", "IMHW");
    weights.tensor = weights.tensor.reshaped({shape[2] * shape[3], shape[0], shape[1], 1});
    setup.set("groups", shape[2]);
  } else if (transposed && layout != "OHWI") {
    weights.permute(layout, "IHWO");
    weights.tensor = from_adjoint(weights.tensor, setup.integer("groups", 1));
  } else {
    weights.permute(layout, "OHWI");
  }
  weights.finish();
}

void arrange_fully_connected_weights(Setup& setup) {
  const auto given = setup.parameter("weights");
  const bool is_matrix = given && given->has_value() && given->shape().rank() == 2;
  GivenWeights weights(setup, is_matrix ? "OI" : "OHWI");
  const std::string& layout = weights.layout;
  const bool outputs_first = layout == "OI" || layout == "OHWI" || layout == "OIHW";
  if (!outputs_first && layout != "IO" && layout != "HWIO") {
    fail("weights_layout must be one of OI, IO, OHWI, OIHW, HWIO; got \"", layout, '"');
  }
  if (!weights.tensor) return;
  is_matrix ? weights.permute(outputs_first ? "OI" : "IO", "OI")
            : weights.permute(layout, layout.size() == 2 ? "OI" : "OHWI");
  weights.finish();
}

Tensor unpack_binary_weights(std::span<const uint32_t> words, const Shape& shape) {
  if (shape.rank() != 4 || shape.elements() == 0) fail("binary weights are (out, height, width, in), got ", shape);
  const int64_t inputs = shape[3], words_per_tap = ceil_divide(inputs, 32),
                needed = shape.with(3, words_per_tap).elements();
  if (std::ssize(words) != needed)
    fail("binary weights shaped ", shape, " take ", needed, " words, got ", words.size());
  const Tensor weights = Tensor::empty(shape);
  int64_t index = 0;
  for (float& weight : weights.floats()) {
    const int64_t tap = index / inputs, channel = index++ % inputs;
    weight = words[tap * words_per_tap + channel / 32] >> channel % 32 & 1 ? 1 : -1;
  }
  return weights;
}

}  // namespace mpsnn
