#pragma once

#include "mpsnn/nodes/arithmetic.h"

// FilterNode's gradient_filter(), gradient_filters() and training_graph() are the easy ways to make these.

namespace mpsnn {

/// The gradient of a forward filter's source, given that of its result. It has no gradient itself.
class GradientFilterNode : public FilterNode {
 public:
  FilterNode forward_filter() const { return *description().sources[1].filter(); }

 protected:
  explicit GradientFilterNode(NodeDescription description) : FilterNode(std::move(description)) {}

  static ptrdiff_t index_of(const ImageNode& source_image, const FilterNode& forward, const char* kind,
                            const std::string& label) {
    const std::vector<ImageNode> sources = forward.description().sources;
    const auto found = std::ranges::find(sources, source_image);
    if (found == sources.end()) detail::refuse(kind, label, "source_image must be a source of the forward filter");
    return found - sources.begin();
  }
};

/// The base of the pools' gradients.
class PoolingGradientNode : public GradientFilterNode {
 protected:
  using GradientFilterNode::GradientFilterNode;
};

/// `gradient_state` is the forward filter's result_state().
template <detail::Kind kind_, class Base = GradientFilterNode>
struct GradientNodeOf : Base {
  GradientNodeOf(const ImageNode& source_gradient, const ImageNode& source_image, const StateNode& gradient_state,
                 const NodeOptions& options = {})
      : Base({.kind = kind_.name,
              .sources = {source_gradient, gradient_state.filter()},
              .attributes = {{"source_index",
                              Base::index_of(source_image, gradient_state.filter(), kind_.name, options.label)}},
              .label = options.label}) {}
};

using ConvolutionGradientNode = GradientNodeOf<"ConvolutionGradient">;
using FullyConnectedGradientNode = GradientNodeOf<"FullyConnectedGradient">;
using ConvolutionTransposeGradientNode = GradientNodeOf<"ConvolutionTransposeGradient">;
using PoolingMaxGradientNode = GradientNodeOf<"PoolingMaxGradient", PoolingGradientNode>;
using PoolingAverageGradientNode = GradientNodeOf<"PoolingAverageGradient", PoolingGradientNode>;
using PoolingL2NormGradientNode = GradientNodeOf<"PoolingL2NormGradient", PoolingGradientNode>;
using DilatedPoolingMaxGradientNode = GradientNodeOf<"DilatedPoolingMaxGradient", PoolingGradientNode>;
using NeuronGradientNode = GradientNodeOf<"NeuronGradient">;
using SpatialNormalizationGradientNode = GradientNodeOf<"SpatialNormalizationGradient">;
using LocalContrastNormalizationGradientNode = GradientNodeOf<"LocalContrastNormalizationGradient">;
using CrossChannelNormalizationGradientNode = GradientNodeOf<"CrossChannelNormalizationGradient">;
using BatchNormalizationGradientNode = GradientNodeOf<"BatchNormalizationGradient">;
using InstanceNormalizationGradientNode = GradientNodeOf<"InstanceNormalizationGradient">;
using GroupNormalizationGradientNode = GradientNodeOf<"GroupNormalizationGradient">;
using SoftMaxGradientNode = GradientNodeOf<"SoftMaxGradient">;
using LogSoftMaxGradientNode = GradientNodeOf<"LogSoftMaxGradient">;
using DropoutGradientNode = GradientNodeOf<"DropoutGradient">;
using UpsamplingNearestGradientNode = GradientNodeOf<"UpsamplingNearestGradient">;
using UpsamplingBilinearGradientNode = GradientNodeOf<"UpsamplingBilinearGradient">;
using ConcatenationGradientNode = GradientNodeOf<"ConcatenationGradient">;
using LossGradientNode = GradientNodeOf<"LossGradient">;
using ReshapeGradientNode = GradientNodeOf<"ReshapeGradient">;
using PadGradientNode = GradientNodeOf<"PadGradient">;
using GramMatrixCalculationGradientNode = GradientNodeOf<"GramMatrixCalculationGradient">;
using ReductionSpatialMeanGradientNode = GradientNodeOf<"ReductionSpatialMeanGradient">;

/// The gradient of one operand of an arithmetic node, with the clamp's mask and the sum over broadcast axes. Options
/// that are left out are the forward filter's, and the result is the derivative of the formula at those values.
class ArithmeticGradientNode : public GradientFilterNode {
 public:
  bool is_secondary_source_filter() const { return *description().attributes.at("source_index").as<int64_t>() == 1; }

 protected:
  using GradientFilterNode::GradientFilterNode;
};

template <detail::Kind kind_>
struct ArithmeticGradientNodeOf : ArithmeticGradientNode {
  /// For the operand `source_image`.
  ArithmeticGradientNodeOf(const ImageNode& source_gradient, const ImageNode& source_image,
                           const StateNode& gradient_state, const ArithmeticOptions& options = {})
      : ArithmeticGradientNodeOf(source_gradient, gradient_state.filter(),
                                 index_of(source_image, gradient_state.filter(), kind_.name, options.label) == 1,
                                 options) {}
  ArithmeticGradientNodeOf(const ImageNode& source_gradient, const FilterNode& forward_filter,
                           bool is_secondary_source_filter, const ArithmeticOptions& options = {})
      : ArithmeticGradientNode(detail::describe_arithmetic(kind_.name, {source_gradient, forward_filter}, options,
                                                           {{"source_index", int{is_secondary_source_filter}}})) {}
};

using AdditionGradientNode = ArithmeticGradientNodeOf<"AdditionGradient">;
using SubtractionGradientNode = ArithmeticGradientNodeOf<"SubtractionGradient">;
using MultiplicationGradientNode = ArithmeticGradientNodeOf<"MultiplicationGradient">;
using DivisionGradientNode = ArithmeticGradientNodeOf<"DivisionGradient">;
using MinimumGradientNode = ArithmeticGradientNodeOf<"MinimumGradient">;
using MaximumGradientNode = ArithmeticGradientNodeOf<"MaximumGradient">;

}  // namespace mpsnn
