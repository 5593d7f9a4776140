#include "devices/mps/filters.h"

#include "core/text.h"
#include "devices/mps/padding.h"

namespace mpsnn::mps {
namespace {

/// Every constant is passed, since MPS's defaults are not other frameworks'.
MPSNNFilterNode* neuron(const Formula& formula, MPSNNImageNode* x) {
  const auto [function, a, b, c] = formula;
  switch (function) {
    case Function::relu: return [MPSCNNNeuronReLUNode nodeWithSource:x a:a];
    case Function::linear: return [MPSCNNNeuronLinearNode nodeWithSource:x a:a b:b];
    case Function::sigmoid: return [MPSCNNNeuronSigmoidNode nodeWithSource:x];
    case Function::hard_sigmoid: return [MPSCNNNeuronHardSigmoidNode nodeWithSource:x a:a b:b];
    case Function::tanh: return [MPSCNNNeuronTanHNode nodeWithSource:x a:a b:b];
    case Function::absolute: return [MPSCNNNeuronAbsoluteNode nodeWithSource:x];
    case Function::soft_sign: return [MPSCNNNeuronSoftSignNode nodeWithSource:x];
    case Function::elu: return [MPSCNNNeuronELUNode nodeWithSource:x a:a];
    case Function::relun: return [MPSCNNNeuronReLUNNode nodeWithSource:x a:a b:b];
    case Function::exponential: return [MPSCNNNeuronExponentialNode nodeWithSource:x a:a b:b c:c];
    case Function::logarithm: return [MPSCNNNeuronLogarithmNode nodeWithSource:x a:a b:b c:c];
    case Function::gelu: return [MPSCNNNeuronGeLUNode nodeWithSource:x];
    default: fail("MPS has no neuron for ", name(function));
  }
}

MPSNNFilterNode* convolution(NodeKind kind, MPSNNImageNode* x, MpsnnConvolutionDataSource* weights) {
  MPSCNNConvolutionNode* node =
      kind == NodeKind::fully_connected ? [MPSCNNFullyConnectedNode nodeWithSource:x weights:weights]
      : kind == NodeKind::convolution_transpose
          ? [MPSCNNConvolutionTransposeNode nodeWithSource:x convolutionGradientState:nil weights:weights]
          : [MPSCNNConvolutionNode nodeWithSource:x weights:weights];
  node.accumulatorPrecision = MPSNNConvolutionAccumulatorPrecisionOptionFloat;
  return node;
}

MPSNNFilterNode* pooling(NodeKind kind, const Window& window, MPSNNImageNode* x) {
  const auto& [rows, columns] = window;
  if (kind == NodeKind::dilated_max_pooling) {
    return [[MPSCNNDilatedPoolingMaxNode alloc] initWithSource:x
                                                   kernelWidth:columns.taps
                                                  kernelHeight:rows.taps
                                               strideInPixelsX:columns.stride
                                               strideInPixelsY:rows.stride
                                                 dilationRateX:columns.dilation
                                                 dilationRateY:rows.dilation];
  }
  Class type = kind == NodeKind::max_pooling ? [MPSCNNPoolingMaxNode class] : [MPSCNNPoolingAverageNode class];
  return [(MPSCNNPoolingNode*)[type alloc] initWithSource:x
                                              kernelWidth:columns.taps
                                             kernelHeight:rows.taps
                                          strideInPixelsX:columns.stride
                                          strideInPixelsY:rows.stride];
}

MPSNNFilterNode* batch_normalization(MPSNNImageNode* x, MpsnnBatchNormalizationDataSource* parameters) {
  MPSCNNBatchNormalizationNode* node = [MPSCNNBatchNormalizationNode nodeWithSource:x dataSource:parameters];
  node.flags = MPSCNNBatchNormalizationFlagsCalculateStatisticsAlways;
  return node;
}

MPSNNFilterNode* cross_channel_normalization(const WindowNormalization& op, MPSNNImageNode* x) {
  MPSCNNNormalizationNode* node = [MPSCNNCrossChannelNormalizationNode nodeWithSource:x kernelSize:op.size];
  node.alpha = op.alpha;
  node.beta = op.beta;
  node.delta = op.delta;
  return node;
}

MPSNNFilterNode* border(const Pad& op, MPSNNImageNode* x) {
  const auto sizes = [](const Shape& pixels) {
    return MPSImageCoordinate{NSUInteger(pixels[2]), NSUInteger(pixels[1]), 0};
  };
  MPSNNPadNode* node = [MPSNNPadNode nodeWithSource:x
                                  paddingSizeBefore:sizes(op.before)
                                   paddingSizeAfter:sizes(op.after)
                                           edgeMode:static_cast<MPSImageEdgeMode>(op.mode)];
  node.fillValue = op.fill;
  return node;
}

MPSNNFilterNode* unpadded_filter(const Node& node, const Schedule& schedule, NSArray<MPSNNImageNode*>* sources,
                                 MpsnnDataSource* data_source) {
  const Op& op = node.op;
  MPSNNImageNode* x = sources[0];
  const Shape &source = schedule.images[node.sources[0]].shape, &result = schedule.images[node.result].shape;
  const Pair factor{result[1] / source[1], result[2] / source[2]};
  switch (node.kind) {
    case NodeKind::convolution:
    case NodeKind::depthwise_convolution:
    case NodeKind::fully_connected:
    case NodeKind::convolution_transpose: return convolution(node.kind, x, (MpsnnConvolutionDataSource*)data_source);
    case NodeKind::max_pooling:
    case NodeKind::dilated_max_pooling:
    case NodeKind::average_pooling: return pooling(node.kind, op.as<Pooling>()->window, x);
    case NodeKind::batch_normalization: return batch_normalization(x, (MpsnnBatchNormalizationDataSource*)data_source);
    case NodeKind::cross_channel_normalization: return cross_channel_normalization(*op.as<WindowNormalization>(), x);
    case NodeKind::softmax: return [MPSCNNSoftMaxNode nodeWithSource:x];
    case NodeKind::log_softmax: return [MPSCNNLogSoftMaxNode nodeWithSource:x];
    case NodeKind::spatial_mean: return [MPSNNReductionSpatialMeanNode nodeWithSource:x];
    case NodeKind::gram_matrix: return [MPSNNGramMatrixCalculationNode nodeWithSource:x alpha:1];
    case NodeKind::nearest_upsampling:
      return [MPSCNNUpsamplingNearestNode nodeWithSource:x
                                     integerScaleFactorX:factor.width
                                     integerScaleFactorY:factor.height];
    case NodeKind::bilinear_upsampling:
      return [MPSCNNUpsamplingBilinearNode nodeWithSource:x
                                      integerScaleFactorX:factor.width
                                      integerScaleFactorY:factor.height
                                             alignCorners:aligns_corners(*op.as<Resize>())];
    case NodeKind::pad: return border(*op.as<Pad>(), x);
    case NodeKind::neuron: return neuron(op.as<Map>()->formula, x);
    case NodeKind::prelu: {
      const Tensor& slopes = schedule.buffers[node.parameters[0]].constant;
      return [MPSCNNNeuronPReLUNode nodeWithSource:x aData:[NSData dataWithBytes:slopes.data() length:slopes.bytes()]];
    }
    case NodeKind::addition: return [MPSNNAdditionNode nodeWithSources:sources];
    case NodeKind::subtraction: return [MPSNNSubtractionNode nodeWithSources:sources];
    case NodeKind::multiplication: return [MPSNNMultiplicationNode nodeWithSources:sources];
    case NodeKind::division: return [MPSNNDivisionNode nodeWithSources:sources];
    case NodeKind::concatenation: return [MPSNNConcatenationNode nodeWithSources:sources];
  }
}

}  // namespace

MpsnnDataSource* make_data_source(const Node& node, const Schedule& schedule) {
  if (node.op.as<Convolution>()) return [[MpsnnConvolutionDataSource alloc] initWithNode:node schedule:schedule];
  if (node.op.as<Normalization>())
    return [[MpsnnBatchNormalizationDataSource alloc] initWithNode:node schedule:schedule];
  return nil;
}

MPSNNFilterNode* make_filter(const Node& node, const Schedule& schedule, NSArray<MPSNNImageNode*>* sources,
                             MpsnnDataSource* data_source) {
  MPSNNFilterNode* filter = unpadded_filter(node, schedule, sources, data_source);
  if (const auto padding = padding_for(node.op)) filter.paddingPolicy = make_policy(*padding);
  return filter;
}

}  // namespace mpsnn::mps
