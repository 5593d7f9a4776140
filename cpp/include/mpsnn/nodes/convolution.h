#pragma once

#include "mpsnn/nodes/arguments.h"

// Weights are OHWI, and a Parameter in that order is shared. In any other `weights_layout` they are copied.
// Weights that hold 8-bit codes need `weights_table` (256 values) or `weights_ranges` (minimum and maximum for each
// output channel). Fresh weights need `channels`, and come with a bias unless `use_bias` is false.

namespace mpsnn {

struct ConvolutionOptions {
  std::optional<int64_t> channels = {};
  std::optional<Pair> kernel = {};
  Pair stride = 1, dilation = 1;
  std::optional<int64_t> groups = {};
  /// Makes a group of each source channel.
  bool depthwise = false;
  PaddingLike padding = {};
  std::optional<bool> use_bias = {};
  /// Or PyTorch's "OIHW", Keras's "HWIO", and Keras's depthwise "HWIM".
  std::string weights_layout = "OHWI";
  std::optional<Parameter> weights_table = {}, weights_ranges = {};
  /// Moves blocks of result channels into pixels.
  int64_t sub_pixel_scale_factor = 1;
  std::string label = {};

  Attributes own_attributes() const {
    return {{"kernel", detail::plain(kernel)},
            {"stride", stride},
            {"dilation", dilation},
            {"groups", detail::plain(groups)},
            {"depthwise", depthwise},
            {"sub_pixel_scale_factor", sub_pixel_scale_factor}};
  }
};

struct FullyConnectedOptions {
  std::optional<int64_t> channels = {};
  /// How a matrix of weights reads a source with several pixels and channels: "CHW" for PyTorch, "HWC" for Keras.
  std::optional<std::string> flatten = {};
  PaddingLike padding = {};
  std::optional<bool> use_bias = {};
  /// "OHWI", "OIHW" or "HWIO"; for a matrix, PyTorch's "OI" or Keras's "IO".
  std::optional<std::string> weights_layout = {};
  std::optional<Parameter> weights_table = {}, weights_ranges = {};
  std::string label = {};

  Attributes own_attributes() const { return {{"flatten", detail::plain(flatten)}}; }
};

struct ConvolutionTransposeOptions {
  std::optional<int64_t> channels = {};
  std::optional<Pair> kernel = {};
  Pair stride = 1, dilation = 1;
  int64_t groups = 1;
  PaddingLike padding = {};
  Pair output_padding = 0;
  /// A convolution's result_state(), which restores the size of that convolution's source.
  std::optional<StateNode> convolution_gradient_state = {};
  std::optional<bool> use_bias = {};
  /// OHWI weights are used unflipped, as in MPS. PyTorch's "IOHW" and Keras's "HWOI" are flipped on the way in.
  std::string weights_layout = "OHWI";
  std::optional<Parameter> weights_table = {}, weights_ranges = {};
  std::string label = {};

  Attributes own_attributes() const {
    return {{"kernel", detail::plain(kernel)},
            {"stride", stride},
            {"dilation", dilation},
            {"groups", groups},
            {"output_padding", output_padding}};
  }
};

/// The base of the nodes with weights and a bias.
class WeightedNode : public FilterNode {
 public:
  Parameter weights() const { return *detail::parameter_of(*this, "weights"); }
  std::optional<Parameter> bias() const { return detail::parameter_of(*this, "bias"); }

 protected:
  explicit WeightedNode(NodeDescription description) : FilterNode(std::move(description)) {}
};

template <detail::Kind kind_, class Options>
class ConvolutionNodeOf : public WeightedNode {
 public:
  ConvolutionNodeOf(const ImageNode& source, const Parameter& weights, const Options& options = {})
      : WeightedNode(describe(source, weights, {}, options)) {}
  ConvolutionNodeOf(const ImageNode& source, const Parameter& weights, const Parameter& bias,
                    const Options& options = {})
      : WeightedNode(describe(source, weights, bias, options)) {}
  /// With fresh weights.
  ConvolutionNodeOf(const ImageNode& source, const Options& options)
      : WeightedNode(describe(source, {}, {}, options)) {}

 private:
  static NodeDescription describe(const ImageNode& source, const std::optional<Parameter>& weights,
                                  const std::optional<Parameter>& bias, const Options& options) {
    NodeDescription description{kind_.name,
                                {source},
                                options.own_attributes(),
                                detail::given({{"weights", weights},
                                               {"bias", bias},
                                               {"weights_table", options.weights_table},
                                               {"weights_ranges", options.weights_ranges}}),
                                options.padding,
                                options.label};
    description.attributes.insert({{"channels", detail::plain(options.channels)},
                                   {"use_bias", detail::plain(options.use_bias)},
                                   {"weights_layout", detail::plain(options.weights_layout)}});
    if constexpr (requires { options.convolution_gradient_state; }) {
      if (const auto& state = options.convolution_gradient_state) description.sources.push_back(state->filter());
    }
    return description;
  }
};

using ConvolutionNode = ConvolutionNodeOf<"Convolution", ConvolutionOptions>;
/// A convolution whose one window is the whole source. The result is (N, 1, 1, channels).
using FullyConnectedNode = ConvolutionNodeOf<"FullyConnected", FullyConnectedOptions>;
/// A convolution over the source with `stride - 1` zeros between its pixels.
using ConvolutionTransposeNode = ConvolutionNodeOf<"ConvolutionTranspose", ConvolutionTransposeOptions>;

enum class BinaryConvolutionType { binary_weights, xnor, and_ };

struct BinaryConvolutionOptions {
  BinaryConvolutionType type = BinaryConvolutionType::binary_weights;
  double scale_value = 1;
  std::optional<Parameter> output_scale = {}, input_bias = {}, input_scale = {};
  bool use_beta_scaling = false;
  Pair stride = 1, dilation = 1;
  PaddingLike padding = {};
  std::string label = {};
};

/// A positive weight is a set bit; unpack_binary_weights() reads MPS's packed words. It has no gradient.
template <detail::Kind kind_>
struct BinaryConvolutionNodeOf : WeightedNode {
  BinaryConvolutionNodeOf(const ImageNode& source, const Parameter& weights,
                          const BinaryConvolutionOptions& options = {})
      : BinaryConvolutionNodeOf(source, weights, std::nullopt, options) {}
  BinaryConvolutionNodeOf(const ImageNode& source, const Parameter& weights, const std::optional<Parameter>& bias,
                          const BinaryConvolutionOptions& options = {})
      : WeightedNode({kind_.name,
                      {source},
                      {{"type", detail::plain(options.type)},
                       {"scale_value", options.scale_value},
                       {"use_beta_scaling", options.use_beta_scaling},
                       {"stride", options.stride},
                       {"dilation", options.dilation}},
                      detail::given({{"weights", weights},
                                     {"bias", bias},
                                     {"output_scale", options.output_scale},
                                     {"input_bias", options.input_bias},
                                     {"input_scale", options.input_scale}}),
                      options.padding,
                      options.label}) {}
};

using BinaryConvolutionNode = BinaryConvolutionNodeOf<"BinaryConvolution">;
using BinaryFullyConnectedNode = BinaryConvolutionNodeOf<"BinaryFullyConnected">;

}  // namespace mpsnn
