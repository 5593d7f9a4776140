// Each node by the formulas of Apple's headers. Padding is worked out here from MPS's side, not by mpsnn's own code.

#include "nodes.h"

#include <cfloat>

#include "ops/scalar_math.h"

using namespace mpsnn;
using stand_in::require;

namespace {

/// Adds a node's steps. It is given the node, since to capture that would make a cycle.
using Rule = std::function<Value(id node, Values operands)>;

/// Works out a node's windows: the stock arithmetic first, then a custom policy's changes to `kernel`.
Window place(MPSNNFilterNode* node, MPSCNNKernel* kernel, const Shape& source, Pair taps, Pair stride, Pair dilation) {
  const MPSNNPaddingMethod method = node.paddingPolicy ? node.paddingPolicy.paddingMethod : MPSNNPaddingMethodSizeSame;
  const bool is_custom = method & MPSNNPaddingMethodCustom;
  const auto stock = [&](WindowAxis axis, MPSNNPaddingMethod remainder_after) {
    const int64_t style = NSInteger(method & MPSNNPaddingMethodSizeMask) / MPSNNPaddingMethodSizeSame - 1;
    axis.result = ceil_divide(axis.source + style * (axis.extent() - 1), axis.stride);
    const int64_t total = (axis.result - 1) * axis.stride + axis.extent() - axis.source;
    require(axis.result > 0, "a padding method must leave a result");
    require(is_custom || (total >= 0 && axis.dilation == 1 && !(method & MPSNNPaddingMethodAlignMask)),
            "Apple's headers do not settle what this stock policy does");
    axis.before = (total + !(method & remainder_after)) / 2;
    return axis;
  };
  WindowAxis rows =
      stock({source[1], 0, taps.height, stride.height, dilation.height}, MPSNNPaddingMethodAddRemainderToBottomLeft);
  WindowAxis columns =
      stock({source[2], 0, taps.width, stride.width, dilation.width}, MPSNNPaddingMethodAddRemainderToTopRight);
  if (!is_custom) return {rows, columns};

  kernel.offset = {columns.extent() / 2 - columns.before, rows.extent() / 2 - rows.before, 0};
  MPSImageDescriptor* suggested =
      [MPSImageDescriptor imageDescriptorWithChannelFormat:MPSImageFeatureChannelFormatFloat16
                                                     width:columns.result
                                                    height:rows.result
                                           featureChannels:source[3]];
  MPSImageDescriptor* chosen = [node.paddingPolicy destinationImageDescriptorForSourceImages:nil
                                                                                sourceStates:nil
                                                                                   forKernel:kernel
                                                                         suggestedDescriptor:suggested];
  rows.result = chosen.height;
  columns.result = chosen.width;
  rows.before = rows.extent() / 2 - kernel.offset.y;
  columns.before = columns.extent() / 2 - kernel.offset.x;
  return {rows, columns};
}

Value pool(MPSNNFilterNode* node, Pooling::Type type, Value x, Pair taps, Pair stride, Pair dilation) {
  MPSCNNKernel* kernel = [MPSCNNKernel new];
  kernel.edgeMode = MPSImageEdgeModeClamp;
  Window window = place(node, kernel, x.shape(), taps, stride, dilation);
  auto& [rows, columns] = window;
  const bool clamps = kernel.edgeMode == MPSImageEdgeModeClamp;
  if (type == Pooling::Type::average) {
    for (WindowAxis* axis : {&rows, &columns}) axis->counted_before = axis->counted_after = clamps ? 0 : 1 << 20;
    return add_step(Pooling{type, window}, {x});
  }
  // Zeros compete for the maximum, and so do repeated edge pixels.
  x = pad(x, {{0, rows.before, columns.before, 0},
              {0, rows.after(), columns.after(), 0},
              clamps ? EdgeMode::clamp : EdgeMode::zero});
  rows.source = x.shape()[1];
  columns.source = x.shape()[2];
  rows.before = columns.before = 0;
  return add_step(Pooling{type, window}, {x});
}

Value upsample(Value x, Resize::Method method, Pair factor, bool aligns_corners) {
  const auto axis = [&](int64_t size, int64_t times) -> Resize::Axis {
    if (aligns_corners) return {size * times, 0, (size - 1.0) / (size * times - 1.0)};
    return {size * times, method == Resize::Method::nearest ? 0 : 0.5 / times - 0.5, 1.0 / times};
  };
  return add_step(Resize{method, axis(x.shape()[1], factor.height), axis(x.shape()[2], factor.width)}, {x});
}

Tensor copy_of(const void* floats, const Shape& shape) { return Tensor::borrow(floats, shape).clone(); }

template <class State>
State* temporary_state() {
  State* state = [State new];
  state.readCount = 1;
  return state;
}

}  // namespace

@implementation MPSState
- (BOOL)isTemporary {
  return YES;
}
- (void)setReadCount:(NSUInteger)count {
  require(count <= 1, "a read count went below zero");
  _readCount = count;
}
@end

@interface MPSCNNConvolutionGradientState ()
@property(nonatomic) id<MTLBuffer> gradientForWeights, gradientForBiases;
@end

@interface MPSCNNBatchNormalizationState ()
@property(nonatomic) id<MTLBuffer> gradientForGamma, gradientForBeta;
@end

// clang-format off
#define PLAIN(Class) @implementation Class @end
PLAIN(MPSCNNConvolutionGradientState) PLAIN(MPSCNNBatchNormalizationState) PLAIN(MPSCNNConvolutionWeightsAndBiasesState)
PLAIN(MPSKernel) PLAIN(MPSCNNKernel) PLAIN(MPSCNNConvolutionTranspose) PLAIN(MPSCNNDepthWiseConvolutionDescriptor)
PLAIN(MPSNNGradientFilterNode) PLAIN(MPSCNNFullyConnectedNode) PLAIN(MPSCNNNormalizationNode)
PLAIN(MPSCNNPoolingMaxNode) PLAIN(MPSCNNPoolingAverageNode)
PLAIN(MPSNNAdditionNode) PLAIN(MPSNNSubtractionNode) PLAIN(MPSNNMultiplicationNode) PLAIN(MPSNNDivisionNode)

#define TRAINABLE(Class) @implementation Class @synthesize trainingStyle; @end
TRAINABLE(MPSCNNConvolutionGradientNode) TRAINABLE(MPSCNNBatchNormalizationGradientNode)
    // clang-format on

    @implementation MPSNNDefaultPadding {
  MPSNNPaddingMethod _method;
}
+ (instancetype)paddingWithMethod:(MPSNNPaddingMethod)method {
  require(method < 0x40, "a stock policy takes only stock bits");
  MPSNNDefaultPadding* policy = [self new];
  policy->_method = method;
  return policy;
}
- (MPSNNPaddingMethod)paddingMethod {
  return _method;
}
@end

@implementation MPSNNImageNode
+ (instancetype)nodeWithHandle:(NSObject<MPSHandle>*)handle {
  MPSNNImageNode* node = [self new];
  node.handle = handle;
  return node;
}
@end

@implementation MPSNNFilterNode {
  Rule _rule;
}
+ (instancetype)over:(NSArray<MPSNNImageNode*>*)images rule:(const Rule&)rule {
  return [[self alloc] initOver:images rule:rule];
}
- (instancetype)initOver:(NSArray<MPSNNImageNode*>*)images rule:(const Rule&)rule {
  self = [super init];
  for (MPSNNImageNode* image in images) {
    sources.push_back(image);
    parents.push_back(image.parent);
  }
  _rule = rule;
  _resultImage = [MPSNNImageNode new];
  _resultImage.parent = self;
  return self;
}
- (Value)apply:(Values)operands {
  return _rule(self, operands);
}
- (void)loadParameters {
}
- (void)offerGradients:(const std::vector<id<MTLBuffer>>&)gradients commands:(id<MTLCommandBuffer>)commands {
}
- (Class)gradientClass {
  return [MPSNNGradientFilterNode class];
}
- (MPSNNGradientFilterNode*)gradientFilterWithSource:(MPSNNImageNode*)gradient {
  require(sources.size() == 1, "a node with several sources has several gradient filters");
  MPSNNGradientFilterNode* node = [[self gradientClass] over:@[ gradient ] rule:nullptr];
  node->forward = self;
  return node;
}
@end

@implementation MPSCNNConvolutionDescriptor
+ (instancetype)cnnConvolutionDescriptorWithKernelWidth:(NSUInteger)width
                                           kernelHeight:(NSUInteger)height
                                   inputFeatureChannels:(NSUInteger)inputs
                                  outputFeatureChannels:(NSUInteger)outputs {
  MPSCNNConvolutionDescriptor* made = [self new];
  made.kernelWidth = width;
  made.kernelHeight = height;
  made.inputFeatureChannels = inputs;
  made.outputFeatureChannels = outputs;
  made.strideInPixelsX = made.strideInPixelsY = made.dilationRateX = made.dilationRateY = made.groups = 1;
  return made;
}
@end

@interface MPSCNNConvolutionNode () {
 @protected
  id<MPSCNNConvolutionDataSource> _source;
  Pair _stride, _dilation;
  int64_t _groups;
}
@end

@implementation MPSCNNConvolutionNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source weights:(id<MPSCNNConvolutionDataSource>)weights {
  MPSCNNConvolutionNode* node = [self over:@[ source ] rule:nullptr];
  node->_source = weights;
  return node;
}
- (void)loadParameters {
  require([_source load] && _source.dataType == MPSDataTypeFloat32, "a data source must load float32 weights");
  MPSCNNConvolutionDescriptor* descriptor = _source.descriptor;
  const int64_t inputs = descriptor.inputFeatureChannels, outputs = descriptor.outputFeatureChannels;
  _groups = descriptor.groups;
  _stride = Pair(descriptor.strideInPixelsY, descriptor.strideInPixelsX);
  _dilation = Pair(descriptor.dilationRateY, descriptor.dilationRateX);
  require(_groups == 1 || (inputs % (4 * _groups) == 0 && outputs % (4 * _groups) == 0), "groups need multiples of 4");
  if ([descriptor isKindOfClass:[MPSCNNDepthWiseConvolutionDescriptor class]]) {
    require(_groups == 1 && inputs == outputs, "a depthwise convolution has one group and a multiplier of 1");
    _groups = inputs;
  }
  const Shape shape{outputs, int64_t(descriptor.kernelHeight), int64_t(descriptor.kernelWidth), inputs / _groups};
  parameters = {copy_of(_source.weights, shape)};
  if (_source.biasTerms) parameters.push_back(copy_of(_source.biasTerms, {outputs}));
  if ([_source respondsToSelector:@selector(kernelWeightsDataType)] &&
      _source.kernelWeightsDataType == MPSDataTypeFloat32) {
    require(_accumulatorPrecision == MPSNNConvolutionAccumulatorPrecisionOptionFloat,
            "float32 weights need float32 sums");
  } else {
    for (float& weight : parameters[0].floats()) weight = ScalarMath::round_to(ChannelFormat::float16, weight);
  }
  [_source purge];
}
- (Value)apply:(Values)operands {
  const Shape source = operands[0].shape(), weights = operands[1].shape();
  MPSCNNKernel* kernel = [MPSCNNKernel new];
  const Window window = place(self, kernel, source, {weights[1], weights[2]}, _stride, _dilation);
  require(kernel.edgeMode == MPSImageEdgeModeZero, "the stand-in's convolutions read zeros outside");
  if ([self isKindOfClass:[MPSCNNFullyConnectedNode class]]) {
    require(weights.with(0, 1) == source.with(0, 1) && _stride == 1 && window.rows.result * window.columns.result == 1,
            "a fully connected node's one window is its whole source");
  }
  return operands[0].builder->add(Convolution{window, _groups, false, operands.size() > 2}, operands);
}
- (Class)gradientClass {
  return [MPSCNNConvolutionGradientNode class];
}
- (void)offerGradients:(const std::vector<id<MTLBuffer>>&)gradients commands:(id<MTLCommandBuffer>)commands {
  const auto state = temporary_state<MPSCNNConvolutionGradientState>();
  const auto weights = temporary_state<MPSCNNConvolutionWeightsAndBiasesState>();
  state.gradientForWeights = gradients[0];
  if (gradients.size() > 1) state.gradientForBiases = gradients[1];
  require(![_source updateWithCommandBuffer:commands gradientState:state sourceState:weights], "weights changed early");
  require(state.readCount == 0 && weights.readCount == 0, "an update must lower its states' read counts");
}
@end

@implementation MPSCNNConvolutionTransposeNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source
      convolutionGradientState:(MPSCNNConvolutionGradientStateNode*)state
                       weights:(id<MPSCNNConvolutionDataSource>)weights {
  return [self nodeWithSource:source weights:weights];
}
- (Value)apply:(Values)given {
  require(self.paddingPolicy.paddingMethod & MPSNNPaddingMethodCustom,
          "Apple's headers do not settle its stock policies");
  std::vector<Value> operands(given.begin(), given.end());
  const Shape source = operands[0].shape(), weights = operands[1].shape();
  const Shape spread{source[0], (source[1] - 1) * _stride.height + 1, (source[2] - 1) * _stride.width + 1, source[3]};
  const View pixels = View::of(spread).sliced(1, 0, source[1], _stride.height).sliced(2, 0, source[2], _stride.width);
  operands[0] = add_step(Scatter{pixels, spread}, {operands[0]});
  MPSCNNConvolutionTranspose* kernel = [MPSCNNConvolutionTranspose new];
  Window window = place(self, kernel, spread, {weights[1], weights[2]}, 1, _dilation);
  window.rows.before = window.rows.extent() / 2 - kernel.offset.y * _stride.height - kernel.kernelOffsetY;
  window.columns.before = window.columns.extent() / 2 - kernel.offset.x * _stride.width - kernel.kernelOffsetX;
  return operands[0].builder->add(Convolution{window, _groups, false, operands.size() > 2}, operands);
}
@end

@implementation MPSCNNBatchNormalizationNode {
  id<MPSCNNBatchNormalizationDataSource> _source;
  float _epsilon;
}
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source dataSource:(id<MPSCNNBatchNormalizationDataSource>)dataSource {
  MPSCNNBatchNormalizationNode* node = [self over:@[ source ] rule:nullptr];
  node->_source = dataSource;
  return node;
}
- (void)loadParameters {
  require([_source load], "a data source must load");
  const Shape channels{int64_t(_source.numberOfFeatureChannels)};
  parameters = {copy_of(_source.gamma, channels), copy_of(_source.beta, channels)};
  _epsilon = [_source respondsToSelector:@selector(epsilon)] ? _source.epsilon : FLT_MIN;
  [_source purge];
}
- (Value)apply:(Values)operands {
  require(_flags == MPSCNNBatchNormalizationFlagsCalculateStatisticsAlways, "the stand-in has only batch statistics");
  return operands[0].builder->add(Normalization{Normalization::Statistics::batch, _epsilon}, operands);
}
- (Class)gradientClass {
  return [MPSCNNBatchNormalizationGradientNode class];
}
- (void)offerGradients:(const std::vector<id<MTLBuffer>>&)gradients commands:(id<MTLCommandBuffer>)commands {
  const auto state = temporary_state<MPSCNNBatchNormalizationState>();
  state.gradientForGamma = gradients[0];
  state.gradientForBeta = gradients[1];
  require(![_source updateGammaAndBetaWithCommandBuffer:commands batchNormalizationState:state], "gamma changed early");
  require(state.readCount == 0, "an update must lower its state's read count");
}
@end

@implementation MPSCNNPoolingNode
- (instancetype)initWithSource:(MPSNNImageNode*)source
                   kernelWidth:(NSUInteger)width
                  kernelHeight:(NSUInteger)height
               strideInPixelsX:(NSUInteger)strideX
               strideInPixelsY:(NSUInteger)strideY {
  const auto type = [self isKindOfClass:[MPSCNNPoolingMaxNode class]] ? Pooling::Type::max : Pooling::Type::average;
  const Rule rule = [=](id node, Values x) {
    return pool(node, type, x[0], Pair(height, width), Pair(strideY, strideX), 1);
  };
  return [self initOver:@[ source ] rule:rule];
}
@end

@implementation MPSCNNDilatedPoolingMaxNode
- (instancetype)initWithSource:(MPSNNImageNode*)source
                   kernelWidth:(NSUInteger)width
                  kernelHeight:(NSUInteger)height
               strideInPixelsX:(NSUInteger)strideX
               strideInPixelsY:(NSUInteger)strideY
                 dilationRateX:(NSUInteger)dilationX
                 dilationRateY:(NSUInteger)dilationY {
  const Rule rule = [=](id node, Values x) {
    return pool(node, Pooling::Type::max, x[0], Pair(height, width), Pair(strideY, strideX),
                Pair(dilationY, dilationX));
  };
  return [self initOver:@[ source ] rule:rule];
}
@end

@implementation MPSNNBinaryArithmeticNode
// The scales are never read, as has been seen on hardware.
+ (instancetype)nodeWithSources:(NSArray<MPSNNImageNode*>*)images {
  const Function function = self == [MPSNNAdditionNode class]         ? Function::add
                            : self == [MPSNNSubtractionNode class]    ? Function::subtract
                            : self == [MPSNNMultiplicationNode class] ? Function::multiply
                                                                      : Function::divide;
  const Rule rule = [=](id, Values x) {
    require(x.size() == 2 && x[0].shape() == x[1].shape(), "arithmetic takes two images of one shape");
    return map({function}, x[0], x[1]);
  };
  return [self over:images rule:rule];
}
@end

@implementation MPSNNConcatenationNode
+ (instancetype)nodeWithSources:(NSArray<MPSNNImageNode*>*)images {
  const Rule rule = [](id, Values operands) {
    std::vector<Value> slices;
    for (const Value x : operands)
      slices.push_back(pad(x, {{0, 0, 0, 0}, {0, 0, 0, -x.shape()[3] & 3}, EdgeMode::constant, 1}));
    return slices[0].builder->add(Concatenation{3}, slices);
  };
  return [self over:images rule:rule];
}
@end

// The nodes with one source x and no state of their own: a class, the rest of its selector, and its result.
// clang-format off
#define UNARY(Class, arguments, ...)                                   \
  @implementation Class                                                \
  + (instancetype)nodeWithSource:(MPSNNImageNode*)source arguments {   \
    const Rule rule = [=]([[maybe_unused]] Class* node, Values operands) { \
      const Value x = operands[0];                                     \
      return __VA_ARGS__;                                              \
    };                                                                 \
    return [self over:@[ source ] rule:rule];                          \
  }                                                                    \
  @end
#define NEURON(Name, arguments, ...) UNARY(MPSCNNNeuron##Name##Node, arguments, map({Function::__VA_ARGS__}, x))

NEURON(Sigmoid, , sigmoid)
NEURON(Absolute, , absolute)
NEURON(SoftSign, , soft_sign)
NEURON(GeLU, , gelu)
NEURON(ReLU, a:(float)a, relu, a)
NEURON(ELU, a:(float)a, elu, a)
NEURON(Linear, a:(float)a b:(float)b, linear, a, b)
NEURON(HardSigmoid, a:(float)a b:(float)b, hard_sigmoid, a, b)
NEURON(TanH, a:(float)a b:(float)b, tanh, a, b)
NEURON(ReLUN, a:(float)a b:(float)b, relun, a, b)
NEURON(Exponential, a:(float)a b:(float)b c:(float)c, exponential, a, b, c)
NEURON(Logarithm, a:(float)a b:(float)b c:(float)c, logarithm, a, b, c)
UNARY(MPSCNNNeuronPReLUNode, aData:(NSData*)slopes,
      map({Function::prelu}, x, x.builder->constant(copy_of(slopes.bytes, {int64_t(slopes.length / sizeof(float))}))))
UNARY(MPSCNNSoftMaxNode, , add_step(Softmax{false}, {x}))
UNARY(MPSCNNLogSoftMaxNode, , add_step(Softmax{true}, {x}))
UNARY(MPSNNReductionSpatialMeanNode, , mean(x, pixel_axes))
UNARY(MPSNNGramMatrixCalculationNode, alpha:(float)alpha, add_step(GramMatrix{}, {x}) * alpha)
UNARY(MPSCNNCrossChannelNormalizationNode, kernelSize:(NSUInteger)size,
      add_step(WindowNormalization{WindowNormalization::Type::cross_channel, int64_t(size), node.alpha, node.beta, node.delta}, {x}))
UNARY(MPSCNNUpsamplingNearestNode, integerScaleFactorX:(NSUInteger)across integerScaleFactorY:(NSUInteger)down,
      upsample(x, Resize::Method::nearest, Pair(down, across), false))
UNARY(MPSCNNUpsamplingBilinearNode,
      integerScaleFactorX:(NSUInteger)across integerScaleFactorY:(NSUInteger)down alignCorners:(BOOL)alignCorners,
      upsample(x, Resize::Method::bilinear, Pair(down, across), alignCorners))
UNARY(MPSNNPadNode,
      paddingSizeBefore:(MPSImageCoordinate)before paddingSizeAfter:(MPSImageCoordinate)after edgeMode:(MPSImageEdgeMode)mode,
      pad(x, {{0, int64_t(before.y), int64_t(before.x), int64_t(before.channel)},
              {0, int64_t(after.y), int64_t(after.x), int64_t(after.channel)}, EdgeMode(mode), node.fillValue}))
// clang-format on
