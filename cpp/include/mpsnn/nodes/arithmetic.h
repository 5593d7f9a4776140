#pragma once

#include "mpsnn/nodes/neuron.h"

namespace mpsnn {

/// A fixed array that broadcasts against NHWC images. Made from a Parameter, it is trained.
class ConstantNode : public FilterNode {
 public:
  explicit ConstantNode(const Tensor& value, const NodeOptions& options = {})
      : FilterNode({.kind = "Constant", .parameters = {{"value", value}}, .label = options.label}) {}
  explicit ConstantNode(const Parameter& value, const NodeOptions& options = {})
      : FilterNode({.kind = "Constant", .parameters = {{"value", value}}, .label = options.label}) {
    set_trainable(true);
  }

  Parameter value() const { return *detail::parameter_of(*this, "value"); }
};

/// An image, or what a ConstantNode is made from.
struct ArithmeticOperand {
  ImageNode image;

  ArithmeticOperand(const ImageNode& image) : image(image) {}
  ArithmeticOperand(double scalar) : image(ConstantNode(Tensor::filled({}, static_cast<float>(scalar)))) {}
  ArithmeticOperand(const Tensor& array) : image(ConstantNode(array)) {}
  ArithmeticOperand(const Parameter& learned) : image(ConstantNode(learned)) {}
};

/// Scales start at 1, the bias at 0, and there is no clamp. A stride is 1, or 0 to repeat index 0 along that axis.
struct ArithmeticOptions {
  std::optional<double> primary_scale = {}, secondary_scale = {}, bias = {}, minimum_value = {}, maximum_value = {};
  std::optional<int> primary_stride_in_pixels_x = {}, primary_stride_in_pixels_y = {},
                     primary_stride_in_feature_channels = {};
  std::optional<int> secondary_stride_in_pixels_x = {}, secondary_stride_in_pixels_y = {},
                     secondary_stride_in_feature_channels = {};
  PaddingLike padding = {};
  std::string label = {};
};

namespace detail {

inline NodeDescription describe_arithmetic(const char* kind, std::vector<ImageNode> sources,
                                           const ArithmeticOptions& options, Attributes attributes = {}) {
  attributes.insert({{"primary_scale", plain(options.primary_scale)},
                     {"secondary_scale", plain(options.secondary_scale)},
                     {"bias", plain(options.bias)},
                     {"minimum_value", plain(options.minimum_value)},
                     {"maximum_value", plain(options.maximum_value)},
                     {"primary_stride_in_pixels_x", plain(options.primary_stride_in_pixels_x)},
                     {"primary_stride_in_pixels_y", plain(options.primary_stride_in_pixels_y)},
                     {"primary_stride_in_feature_channels", plain(options.primary_stride_in_feature_channels)},
                     {"secondary_stride_in_pixels_x", plain(options.secondary_stride_in_pixels_x)},
                     {"secondary_stride_in_pixels_y", plain(options.secondary_stride_in_pixels_y)},
                     {"secondary_stride_in_feature_channels", plain(options.secondary_stride_in_feature_channels)}});
  return {kind, std::move(sources), std::move(attributes), {}, options.padding, options.label};
}

}  // namespace detail

/// `clamp(primary_scale * primary OP secondary_scale * secondary + bias, minimum_value, maximum_value)`.
/// An axis of size 1 broadcasts.
class BinaryArithmeticNode : public FilterNode {
 protected:
  explicit BinaryArithmeticNode(NodeDescription description) : FilterNode(std::move(description)) {}
};

template <detail::Kind kind_>
struct ArithmeticNodeOf : BinaryArithmeticNode {
  ArithmeticNodeOf(const ArithmeticOperand& primary, const ArithmeticOperand& secondary,
                   const ArithmeticOptions& options = {})
      : BinaryArithmeticNode(detail::describe_arithmetic(kind_.name, {primary.image, secondary.image}, options)) {}
};

using AdditionNode = ArithmeticNodeOf<"Addition">;
using SubtractionNode = ArithmeticNodeOf<"Subtraction">;
using MultiplicationNode = ArithmeticNodeOf<"Multiplication">;
using DivisionNode = ArithmeticNodeOf<"Division">;
using MinimumNode = ArithmeticNodeOf<"Minimum">;
using MaximumNode = ArithmeticNodeOf<"Maximum">;

enum class ComparisonType { equal, not_equal, less, less_or_equal, greater, greater_or_equal };

/// 1 where the comparison holds, otherwise 0. It ignores the scales and the bias, and has no gradient.
struct ComparisonNode : BinaryArithmeticNode {
  ComparisonNode(const ArithmeticOperand& primary, const ArithmeticOperand& secondary,
                 ComparisonType comparison_type = ComparisonType::equal, const ArithmeticOptions& options = {})
      : BinaryArithmeticNode(detail::describe_arithmetic("Comparison", {primary.image, secondary.image}, options,
                                                         {{"comparison_type", detail::plain(comparison_type)}})) {}
};

inline FilterNode operator+(const ImageNode& x, const ArithmeticOperand& y) { return AdditionNode(x, y); }
inline FilterNode operator-(const ImageNode& x, const ArithmeticOperand& y) { return SubtractionNode(x, y); }
inline FilterNode operator*(const ImageNode& x, const ArithmeticOperand& y) { return MultiplicationNode(x, y); }
inline FilterNode operator/(const ImageNode& x, const ArithmeticOperand& y) { return DivisionNode(x, y); }
inline FilterNode operator-(const ImageNode& x) { return NeuronLinearNode(x, -1); }

/// A number, a Tensor or a Parameter. The image stays the first source where it can, since a result follows its format.
template <class Value>
concept ConstantOperand = !std::derived_from<Value, ImageNode> && std::convertible_to<Value, ArithmeticOperand>;

FilterNode operator+(const ConstantOperand auto& x, const ImageNode& y) { return AdditionNode(y, x); }
FilterNode operator-(const ConstantOperand auto& x, const ImageNode& y) {
  return AdditionNode(y, x, {.primary_scale = -1});
}
FilterNode operator*(const ConstantOperand auto& x, const ImageNode& y) { return MultiplicationNode(y, x); }
FilterNode operator/(const ConstantOperand auto& x, const ImageNode& y) { return DivisionNode(x, y); }

}  // namespace mpsnn
