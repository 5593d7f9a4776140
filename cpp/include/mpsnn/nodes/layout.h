#pragma once

#include "mpsnn/nodes/arguments.h"

// Nodes that move elements and compute nothing. Axes are those of NHWC, whatever layout the sources came in.

namespace mpsnn {

struct ConcatenationOptions {
  /// Packs the sources, and allows another axis.
  bool dense = false;
  int axis = -1;
  PaddingLike padding = {};
  std::string label = {};
};

/// Joins images along their channels. As in MPS each takes up a multiple of 4 channels, and the gaps hold zeros.
struct ConcatenationNode : detail::SingleSourceNode {
  explicit ConcatenationNode(std::vector<ImageNode> sources, const ConcatenationOptions& options = {})
      : SingleSourceNode({"Concatenation",
                          std::move(sources),
                          {{"dense", options.dense}, {"axis", options.axis}},
                          {},
                          options.padding,
                          options.label}) {}
};

struct ReshapeOptions {
  std::vector<ImageNode> sized_by = {};
  std::string label = {};
};

/// The same elements in HWC order. One size may be -1, and takes what is left.
struct ReshapeNode : FilterNode {
  /// Reshapes each image.
  ReshapeNode(const ImageNode& source, const Size& height, const Size& width, const Size& channels,
              const ReshapeOptions& options = {})
      : ReshapeNode(source, {"x0[0]", height, width, channels}, options) {}
  ReshapeNode(const ImageNode& source, const std::vector<Size>& shape, const ReshapeOptions& options = {})
      : FilterNode({.kind = "Reshape",
                    .sources = detail::joined(source, options.sized_by),
                    .attributes = {{"shape", detail::plain(shape)}},
                    .label = options.label}) {}
};

/// Axis i of the result is axis `order[i]` of the source. Not in MPS.
struct TransposeNode : FilterNode {
  TransposeNode(const ImageNode& source, const Shape& order, const NodeOptions& options = {})
      : FilterNode({"Transpose", {source}, {{"order", detail::plain(order)}}, {}, {}, options.label}) {}
};

/// Python's `start:stop:step`.
struct SliceRange {
  std::optional<Size> start = {}, stop = {};
  int64_t step = 1;

  bool is_whole() const { return !start && !stop && step == 1; }
};

struct SliceOptions {
  SliceRange height = {}, width = {}, channels = {};
  /// Ranges by axis number, for arrays of any rank.
  std::map<int, SliceRange> axes = {};
  std::vector<ImageNode> sized_by = {};
  std::string label = {};
};

/// Part of an image. Not in MPS.
class SliceNode : public FilterNode {
 public:
  SliceNode(const ImageNode& source, const SliceOptions& options)
      : FilterNode({"Slice", detail::joined(source, options.sized_by), bounds(options), {}, {}, options.label}) {}

 private:
  static Attributes bounds(const SliceOptions& options) {
    std::map<int, SliceRange> ranges = options.axes;
    ranges.insert({{-3, options.height}, {-2, options.width}, {-1, options.channels}});
    Attribute::List axes, starts, stops, steps;
    for (const auto& [axis, range] : ranges) {
      if (range.is_whole()) continue;
      axes.emplace_back(axis);
      starts.push_back(range.start.value_or(range.step > 0 ? 0 : -1).value);
      stops.push_back(range.stop.value_or(range.step > 0 ? INT64_MAX : -INT64_MAX).value);
      steps.emplace_back(range.step);
    }
    return {{"axes", axes}, {"starts", starts}, {"stops", stops}, {"steps", steps}};
  }
};

struct PadOptions {
  EdgeMode edge_mode = EdgeMode::zero;
  /// For EdgeMode::constant.
  double fill_value = 0;
  std::vector<ImageNode> sized_by = {};
  std::string label = {};
};

/// Adds a border. `before` and `after` are (height, width, channels), or sizes for any last axes. Negative ones crop.
struct PadNode : FilterNode {
  PadNode(const ImageNode& source, const std::vector<Size>& before, const std::vector<Size>& after,
          const PadOptions& options = {})
      : FilterNode({.kind = "Pad",
                    .sources = detail::joined(source, options.sized_by),
                    .attributes = {{"before", detail::plain(before)},
                                   {"after", detail::plain(after)},
                                   {"edge_mode", detail::plain(options.edge_mode)},
                                   {"fill_value", options.fill_value}},
                    .label = options.label}) {}
};

struct BlockOptions {
  /// ONNX's order, or "CRD" for PyTorch's.
  std::string mode = "DCR";
  std::string label = {};
};

template <detail::Kind kind_>
struct BlockNodeOf : FilterNode {
  BlockNodeOf(const ImageNode& source, int64_t block, const BlockOptions& options = {})
      : FilterNode({kind_.name, {source}, {{"block", block}, {"mode", options.mode}}, {}, {}, options.label}) {}
};

/// Moves squares of `block` pixels into the channels. Not in MPS.
using SpaceToDepthNode = BlockNodeOf<"SpaceToDepth">;
/// The inverse of SpaceToDepthNode. Not in MPS.
using DepthToSpaceNode = BlockNodeOf<"DepthToSpace">;

}  // namespace mpsnn
