#pragma once

// What MPS's nodes are known to compute. Whatever its headers leave open is left to other nodes or to a kernel.

#include <optional>

#include "ops/program.h"

namespace mpsnn::mps {

/// Metal's limits on a texture: its sides, and 2048 slices of four channels.
inline constexpr int64_t max_side = 16384, max_channels = 8192;

/// An array's shape as a batch of MPSImages, if it can be one. A matrix is a batch of single pixels.
std::optional<Shape> image_shape(const Shape& shape);

enum class NodeKind {
  convolution,
  depthwise_convolution,
  fully_connected,
  convolution_transpose,
  max_pooling,
  dilated_max_pooling,
  average_pooling,
  batch_normalization,
  cross_channel_normalization,
  softmax,
  log_softmax,
  spatial_mean,
  gram_matrix,
  nearest_upsampling,
  bilinear_upsampling,
  pad,
  // A kernel can do each of the rest too.
  neuron,
  prelu,
  addition,
  subtraction,
  multiplication,
  division,
  concatenation,
};

/// Whether every operand after the first is a parameter, which MPS takes from the host and not from an image.
bool has_parameters(NodeKind kind);

/// A step's own op and operands, or for a gradient, those of the forward step.
struct Forward {
  const Op& op;
  std::span<const ValueId> operands;
};
Forward forward_of(const Step& step);

/// The node that computes a step. For a gradient, it is the forward node whose gradient node does.
std::optional<NodeKind> node_for(const Program& program, const Step& step);
/// node_for(), unless a kernel can do the step too and no operand is an image already.
std::optional<NodeKind> choose_node(const Program& program, const Step& step, const std::vector<bool>& is_image);
/// The `is_image` of choose_node() before the first step: the program's 4-D inputs.
std::vector<bool> source_images(const Program& program);

/// Whether one node can pool these windows as they lie.
bool is_one_node(const Pooling& pooling);
/// Whether bilinear upsampling by this op puts its first and last samples on the corner pixels.
inline bool aligns_corners(const Resize& resize) { return resize.rows.start == 0 && resize.columns.start == 0; }

/// Where a node's windows lie, in MPS's terms.
struct NodePadding {
  Pair result, offset;
  /// Only a transposed convolution has it.
  Pair kernel_offset;
  EdgeMode edge_mode = EdgeMode::zero;
  /// The stock policy that is certain to mean the same, if there is one. MPS fuses nodes only across those.
  std::optional<PaddingMethod> stock;
};
/// Nothing for an op that has no window.
std::optional<NodePadding> padding_for(const Op& op);

}  // namespace mpsnn::mps
