#pragma once

#include "mpsnn/nodes/arguments.h"

namespace mpsnn {

struct ReductionOptions {
  /// Multiplies the result of ReductionFeatureChannelsSumNode. The others refuse it.
  std::optional<double> weight = {};
  /// (top, left, height, width) limits what is read.
  std::optional<Shape> clip_rect_source = {};
  std::string label = {};
};

/// The base of MPS's reductions, which leave an axis of size 1.
class UnaryReductionNode : public detail::SingleSourceNode {
 protected:
  explicit UnaryReductionNode(NodeDescription description) : SingleSourceNode(std::move(description)) {}
};

template <detail::Kind kind_>
struct ReductionNodeOf : UnaryReductionNode {
  explicit ReductionNodeOf(const ImageNode& source, const ReductionOptions& options = {})
      : UnaryReductionNode({.kind = kind_.name,
                            .sources = {source},
                            .attributes = {{"weight", detail::plain(options.weight)},
                                           {"clip_rect_source", detail::plain(options.clip_rect_source)}},
                            .label = options.label}) {}
};

// The result is one pixel wide.
using ReductionRowMinNode = ReductionNodeOf<"ReductionRowMin">;
using ReductionRowMaxNode = ReductionNodeOf<"ReductionRowMax">;
using ReductionRowMeanNode = ReductionNodeOf<"ReductionRowMean">;
using ReductionRowSumNode = ReductionNodeOf<"ReductionRowSum">;
// The result is one pixel high.
using ReductionColumnMinNode = ReductionNodeOf<"ReductionColumnMin">;
using ReductionColumnMaxNode = ReductionNodeOf<"ReductionColumnMax">;
using ReductionColumnMeanNode = ReductionNodeOf<"ReductionColumnMean">;
using ReductionColumnSumNode = ReductionNodeOf<"ReductionColumnSum">;
// The result has one channel. An argument is the index of the first extreme, as float32.
using ReductionFeatureChannelsMinNode = ReductionNodeOf<"ReductionFeatureChannelsMin">;
using ReductionFeatureChannelsMaxNode = ReductionNodeOf<"ReductionFeatureChannelsMax">;
using ReductionFeatureChannelsMeanNode = ReductionNodeOf<"ReductionFeatureChannelsMean">;
using ReductionFeatureChannelsSumNode = ReductionNodeOf<"ReductionFeatureChannelsSum">;
using ReductionFeatureChannelsArgumentMinNode = ReductionNodeOf<"ReductionFeatureChannelsArgumentMin">;
using ReductionFeatureChannelsArgumentMaxNode = ReductionNodeOf<"ReductionFeatureChannelsArgumentMax">;
/// The mean of each channel of each image.
using ReductionSpatialMeanNode = ReductionNodeOf<"ReductionSpatialMean">;

/// A reduction over any `axes` of an array of any rank. Not in MPS.
struct ReductionNode : FilterNode {
  /// `operation` is "min", "max", "mean", "sum", "argument_min" or "argument_max".
  ReductionNode(const ImageNode& source, const std::string& operation, const Shape& axes,
                const NodeOptions& options = {})
      : FilterNode({.kind = "Reduction",
                    .sources = {source},
                    .attributes = {{"operation", operation}, {"axes", detail::plain(axes)}},
                    .label = options.label}) {}
};

/// `alpha` times the sum over pixels of the product of each two channels: (N, 1, C, C).
struct GramMatrixCalculationNode : detail::SingleSourceNode {
  explicit GramMatrixCalculationNode(const ImageNode& source, double alpha = 1, const NodeOptions& options = {})
      : SingleSourceNode({"GramMatrixCalculation", {source}, {{"alpha", alpha}}, {}, {}, options.label}) {}
};

}  // namespace mpsnn
