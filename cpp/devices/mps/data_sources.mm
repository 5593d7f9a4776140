#include "devices/mps/data_sources.h"

using namespace mpsnn;
using namespace mpsnn::mps;

namespace {

/// An update callback counts as one read of each state that it is given.
void finish_reading(MPSState* state) {
  if (state.isTemporary) state.readCount -= 1;
}

}  // namespace

@interface MpsnnDataSource () {
 @protected
  std::vector<Tensor> _parameters;
  NSString* _label;
}
- (BOOL)load;
- (void)purge;
- (NSString*)label;
@end

@implementation MpsnnDataSource

- (instancetype)initWithNode:(const Node&)node schedule:(const Schedule&)schedule {
  if (!(self = [super init])) return nil;
  _label = [NSString stringWithUTF8String:node.label.c_str()];
  for (const BufferId parameter : node.parameters) {
    const Buffer& buffer = schedule.buffers[parameter];
    const auto elements = static_cast<int64_t>(buffer.bytes / sizeof(float));
    _parameters.push_back(buffer.constant ? buffer.constant : Tensor::filled({elements}, 0));
  }
  return self;
}

- (void)lendParameter:(size_t)index buffer:(id<MTLBuffer>)buffer {
  _parameters[index] = Tensor::borrow(buffer.contents, _parameters[index].shape());
}

- (id)copyWithZone:(NSZone*)zone {
  return self;
}

- (BOOL)load {
  return YES;
}

- (void)purge {
}

- (NSString*)label {
  return _label;
}

@end

@interface MpsnnConvolutionDataSource ()
- (void)rearrange;
@end

@implementation MpsnnConvolutionDataSource {
  MPSCNNConvolutionDescriptor* _descriptor;
  MPSDataType _precision;
  /// For a transposed convolution: the view of our weights that MPS wants, and a copy of it.
  std::optional<View> _adjoint;
  Tensor _rearranged;
}

- (instancetype)initWithNode:(const Node&)node schedule:(const Schedule&)schedule {
  if (!(self = [super initWithNode:node schedule:schedule])) return nil;
  const Convolution& op = *node.op.as<Convolution>();
  const auto& [rows, columns] = op.window;
  const Batch &source = schedule.images[node.sources[0]], &result = schedule.images[node.result];
  const bool is_depthwise = node.kind == NodeKind::depthwise_convolution;
  Class descriptor = is_depthwise ? [MPSCNNDepthWiseConvolutionDescriptor class] : [MPSCNNConvolutionDescriptor class];
  _descriptor = [descriptor cnnConvolutionDescriptorWithKernelWidth:columns.taps
                                                       kernelHeight:rows.taps
                                               inputFeatureChannels:source.shape[3]
                                              outputFeatureChannels:result.shape[3]];
  _descriptor.strideInPixelsX = columns.stride;
  _descriptor.strideInPixelsY = rows.stride;
  _descriptor.dilationRateX = columns.dilation;
  _descriptor.dilationRateY = rows.dilation;
  if (!is_depthwise) _descriptor.groups = op.groups;
  _precision = result.format == ChannelFormat::float16 ? MPSDataTypeFloat16 : MPSDataTypeFloat32;
  if (op.transposed) _adjoint = adjoint_weights({source.shape[3], rows.taps, columns.taps, result.shape[3]}, 1);
  [self rearrange];
  return self;
}

- (void)lendParameter:(size_t)index buffer:(id<MTLBuffer>)buffer {
  [super lendParameter:index buffer:buffer];
  if (index == 0) [self rearrange];
}

- (void)rearrange {
  _rearranged = _adjoint ? gather(_parameters[0], *_adjoint) : _parameters[0];
}

- (MPSDataType)dataType {
  return MPSDataTypeFloat32;
}

/// Without this, MPS rounds weights to float16.
- (MPSDataType)kernelWeightsDataType {
  return _precision;
}

- (MPSCNNConvolutionDescriptor*)descriptor {
  return _descriptor;
}

- (void*)weights {
  return _rearranged.data();
}

- (float*)biasTerms {
  return _parameters.size() > 1 ? _parameters[1].floats().data() : nullptr;
}

- (MPSCNNConvolutionWeightsAndBiasesState*)updateWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                                                     gradientState:(MPSCNNConvolutionGradientState*)gradientState
                                                       sourceState:
                                                           (MPSCNNConvolutionWeightsAndBiasesState*)sourceState {
  if (collector) collector(commandBuffer, 0, gradientState.gradientForWeights);
  if (collector && _parameters.size() > 1) collector(commandBuffer, 1, gradientState.gradientForBiases);
  finish_reading(gradientState);
  finish_reading(sourceState);
  return nil;
}

@end

@implementation MpsnnBatchNormalizationDataSource {
  float _epsilon;
  /// MPS loads stored statistics even where it is told to compute its own.
  Tensor _mean, _variance;
}

- (instancetype)initWithNode:(const Node&)node schedule:(const Schedule&)schedule {
  if (!(self = [super initWithNode:node schedule:schedule])) return nil;
  _epsilon = node.op.as<Normalization>()->epsilon;
  _mean = Tensor::filled(_parameters[0].shape(), 0);
  _variance = Tensor::filled(_parameters[0].shape(), 1);
  return self;
}

- (NSUInteger)numberOfFeatureChannels {
  return _parameters[0].floats().size();
}

- (float*)gamma {
  return _parameters[0].floats().data();
}

- (float*)beta {
  return _parameters[1].floats().data();
}

- (float*)mean {
  return _mean.floats().data();
}

- (float*)variance {
  return _variance.floats().data();
}

/// Without this, MPS uses FLT_MIN.
- (float)epsilon {
  return _epsilon;
}

- (MPSCNNNormalizationGammaAndBetaState*)updateGammaAndBetaWithCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                                                     batchNormalizationState:(MPSCNNBatchNormalizationState*)state {
  if (collector) {
    collector(commandBuffer, 0, [state gradientForGamma]);
    collector(commandBuffer, 1, [state gradientForBeta]);
  }
  finish_reading(state);
  return nil;
}

@end
