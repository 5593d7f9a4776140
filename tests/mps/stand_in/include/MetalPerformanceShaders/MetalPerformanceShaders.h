// The part of Metal Performance Shaders that mpsnn uses.
#pragma once

#import <Metal/Metal.h>

enum MPSImageFeatureChannelFormat : NSUInteger {
  MPSImageFeatureChannelFormatNone = 0,
  MPSImageFeatureChannelFormatUnorm8 = 1,
  MPSImageFeatureChannelFormatUnorm16 = 2,
  MPSImageFeatureChannelFormatFloat16 = 3,
  MPSImageFeatureChannelFormatFloat32 = 4,
};
enum MPSImageEdgeMode : NSUInteger {
  MPSImageEdgeModeZero = 0,
  MPSImageEdgeModeClamp = 1,
  MPSImageEdgeModeMirror = 2,
  MPSImageEdgeModeMirrorWithEdge = 3,
  MPSImageEdgeModeConstant = 4,
};
enum MPSNNPaddingMethod : NSUInteger {
  MPSNNPaddingMethodAlignMask = 3,
  MPSNNPaddingMethodAddRemainderToTopRight = 4,
  MPSNNPaddingMethodAddRemainderToBottomLeft = 8,
  MPSNNPaddingMethodSizeValidOnly = 0,
  MPSNNPaddingMethodSizeSame = 16,
  MPSNNPaddingMethodSizeMask = 2032,
  MPSNNPaddingMethodCustom = 16384,
};
inline MPSNNPaddingMethod operator|(MPSNNPaddingMethod x, MPSNNPaddingMethod y) { return MPSNNPaddingMethod(+x | +y); }
enum MPSDataType : uint32_t { MPSDataTypeFloat16 = 268435472, MPSDataTypeFloat32 = 268435488 };
enum MPSNNTrainingStyle : NSUInteger { MPSNNTrainingStyleUpdateDeviceNone = 0, MPSNNTrainingStyleUpdateDeviceGPU = 2 };
enum MPSNNConvolutionAccumulatorPrecisionOption : NSUInteger { MPSNNConvolutionAccumulatorPrecisionOptionFloat = 1 };
enum MPSCNNBatchNormalizationFlags : NSUInteger { MPSCNNBatchNormalizationFlagsCalculateStatisticsAlways = 1 };

struct MPSOffset {
  NSInteger x, y, z;
};
struct MPSImageCoordinate {
  NSUInteger x, y, channel;
};

BOOL MPSSupportsMTLDevice(id<MTLDevice> device);

@class MPSImage, MPSImageDescriptor, MPSKernel;

@protocol MPSImageAllocator <NSObject, NSSecureCoding>
- (MPSImage*)imageForCommandBuffer:(id<MTLCommandBuffer>)commands
                   imageDescriptor:(MPSImageDescriptor*)descriptor
                            kernel:(MPSKernel*)kernel;
@end

@interface MPSImageDescriptor : NSObject
+ (instancetype)imageDescriptorWithChannelFormat:(MPSImageFeatureChannelFormat)format
                                           width:(NSUInteger)width
                                          height:(NSUInteger)height
                                 featureChannels:(NSUInteger)featureChannels;
@property(nonatomic) MPSImageFeatureChannelFormat channelFormat;
@property(nonatomic) NSUInteger width;
@property(nonatomic) NSUInteger height;
@property(nonatomic) NSUInteger featureChannels;
@property(nonatomic) NSUInteger numberOfImages;
@property(nonatomic) MTLStorageMode storageMode;
@end

@interface MPSImage : NSObject
+ (id<MPSImageAllocator>)defaultAllocator;
- (instancetype)initWithDevice:(id<MTLDevice>)device imageDescriptor:(MPSImageDescriptor*)descriptor;
- (instancetype)initWithTexture:(id<MTLTexture>)texture featureChannels:(NSUInteger)featureChannels;
@property(nonatomic, readonly) NSUInteger width;
@property(nonatomic, readonly) NSUInteger height;
@property(nonatomic, readonly) NSUInteger featureChannels;
@property(nonatomic, readonly) NSUInteger numberOfImages;
@property(nonatomic, readonly) id<MTLTexture> texture;
@end

@interface MPSTemporaryImage : MPSImage
+ (instancetype)temporaryImageWithCommandBuffer:(id<MTLCommandBuffer>)commands
                                imageDescriptor:(MPSImageDescriptor*)descriptor;
@property(nonatomic) NSUInteger readCount;
@end

@interface MPSState : NSObject
@property(nonatomic) NSUInteger readCount;
@property(nonatomic, readonly) BOOL isTemporary;
@end

typedef NSArray<MPSImage*> MPSImageBatch;
typedef NSArray<MPSState*> MPSStateBatch;

@interface MPSCNNConvolutionGradientState : MPSState
@property(nonatomic, readonly) id<MTLBuffer> gradientForWeights;
@property(nonatomic, readonly) id<MTLBuffer> gradientForBiases;
@end

@interface MPSCNNBatchNormalizationState : MPSState
- (id<MTLBuffer>)gradientForGamma;
- (id<MTLBuffer>)gradientForBeta;
@end

@interface MPSCNNConvolutionWeightsAndBiasesState : MPSState
@end

@interface MPSCNNNormalizationGammaAndBetaState : MPSState
@end

@interface MPSKernel : NSObject
@end

@interface MPSCNNKernel : MPSKernel
@property(nonatomic) MPSOffset offset;
@property(nonatomic) MPSImageEdgeMode edgeMode;
@end

@interface MPSCNNConvolutionTranspose : MPSCNNKernel
@property(nonatomic) NSInteger kernelOffsetX;
@property(nonatomic) NSInteger kernelOffsetY;
@end

@protocol MPSNNPadding <NSObject, NSSecureCoding>
- (MPSNNPaddingMethod)paddingMethod;
@optional
- (NSString*)label;
- (MPSImageDescriptor*)destinationImageDescriptorForSourceImages:(NSArray<MPSImage*>*)images
                                                    sourceStates:(NSArray<MPSState*>*)states
                                                       forKernel:(MPSKernel*)kernel
                                             suggestedDescriptor:(MPSImageDescriptor*)descriptor;
@end

@interface MPSNNDefaultPadding : NSObject <MPSNNPadding>
+ (instancetype)paddingWithMethod:(MPSNNPaddingMethod)method;
@end

@interface MPSCNNConvolutionDescriptor : NSObject
+ (instancetype)cnnConvolutionDescriptorWithKernelWidth:(NSUInteger)kernelWidth
                                           kernelHeight:(NSUInteger)kernelHeight
                                   inputFeatureChannels:(NSUInteger)inputFeatureChannels
                                  outputFeatureChannels:(NSUInteger)outputFeatureChannels;
@property(nonatomic) NSUInteger kernelWidth;
@property(nonatomic) NSUInteger kernelHeight;
@property(nonatomic) NSUInteger inputFeatureChannels;
@property(nonatomic) NSUInteger outputFeatureChannels;
@property(nonatomic) NSUInteger strideInPixelsX;
@property(nonatomic) NSUInteger strideInPixelsY;
@property(nonatomic) NSUInteger dilationRateX;
@property(nonatomic) NSUInteger dilationRateY;
@property(nonatomic) NSUInteger groups;
@end

@interface MPSCNNDepthWiseConvolutionDescriptor : MPSCNNConvolutionDescriptor
@end

@protocol MPSCNNConvolutionDataSource <NSCopying, NSObject>
- (MPSDataType)dataType;
- (MPSCNNConvolutionDescriptor*)descriptor;
- (void*)weights;
- (float*)biasTerms;
- (BOOL)load;
- (void)purge;
- (NSString*)label;
@optional
- (MPSDataType)kernelWeightsDataType;
- (MPSCNNConvolutionWeightsAndBiasesState*)updateWithCommandBuffer:(id<MTLCommandBuffer>)commands
                                                     gradientState:(MPSCNNConvolutionGradientState*)gradients
                                                       sourceState:(MPSCNNConvolutionWeightsAndBiasesState*)weights;
@end

@protocol MPSCNNBatchNormalizationDataSource <NSObject, NSCopying>
- (NSUInteger)numberOfFeatureChannels;
- (float*)gamma;
- (float*)beta;
- (float*)mean;
- (float*)variance;
- (BOOL)load;
- (void)purge;
- (NSString*)label;
@optional
- (float)epsilon;
- (MPSCNNNormalizationGammaAndBetaState*)updateGammaAndBetaWithCommandBuffer:(id<MTLCommandBuffer>)commands
                                                     batchNormalizationState:(MPSCNNBatchNormalizationState*)state;
@end

@protocol MPSHandle <NSSecureCoding, NSObject>
- (NSString*)label;
@end

@protocol MPSNNTrainableNode <NSObject>
@property(nonatomic) MPSNNTrainingStyle trainingStyle;
@end

@interface MPSNNImageNode : NSObject
+ (instancetype)nodeWithHandle:(NSObject<MPSHandle>*)handle;
@property(nonatomic) id<MPSHandle> handle;
@property(nonatomic) MPSImageFeatureChannelFormat format;
@property(nonatomic) id<MPSImageAllocator> imageAllocator;
@property(nonatomic) BOOL exportFromGraph;
@end

@class MPSNNGradientFilterNode, MPSCNNConvolutionGradientStateNode;

@interface MPSNNFilterNode : NSObject
@property(nonatomic, readonly) MPSNNImageNode* resultImage;
@property(nonatomic) id<MPSNNPadding> paddingPolicy;
@property(nonatomic) NSString* label;
- (MPSNNGradientFilterNode*)gradientFilterWithSource:(MPSNNImageNode*)gradient;
@end

@interface MPSNNGradientFilterNode : MPSNNFilterNode
@end

@interface MPSCNNConvolutionGradientNode : MPSNNGradientFilterNode <MPSNNTrainableNode>
@end

@interface MPSCNNBatchNormalizationGradientNode : MPSNNGradientFilterNode <MPSNNTrainableNode>
@end

@interface MPSCNNConvolutionNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source weights:(id<MPSCNNConvolutionDataSource>)weights;
@property(nonatomic) MPSNNConvolutionAccumulatorPrecisionOption accumulatorPrecision;
@end

@interface MPSCNNFullyConnectedNode : MPSCNNConvolutionNode
@end

@interface MPSCNNConvolutionTransposeNode : MPSCNNConvolutionNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source
      convolutionGradientState:(MPSCNNConvolutionGradientStateNode*)state
                       weights:(id<MPSCNNConvolutionDataSource>)weights;
@end

@interface MPSCNNPoolingNode : MPSNNFilterNode
- (instancetype)initWithSource:(MPSNNImageNode*)source
                   kernelWidth:(NSUInteger)kernelWidth
                  kernelHeight:(NSUInteger)kernelHeight
               strideInPixelsX:(NSUInteger)strideInPixelsX
               strideInPixelsY:(NSUInteger)strideInPixelsY;
@end

@interface MPSCNNPoolingMaxNode : MPSCNNPoolingNode
@end

@interface MPSCNNPoolingAverageNode : MPSCNNPoolingNode
@end

@interface MPSCNNDilatedPoolingMaxNode : MPSNNFilterNode
- (instancetype)initWithSource:(MPSNNImageNode*)source
                   kernelWidth:(NSUInteger)kernelWidth
                  kernelHeight:(NSUInteger)kernelHeight
               strideInPixelsX:(NSUInteger)strideInPixelsX
               strideInPixelsY:(NSUInteger)strideInPixelsY
                 dilationRateX:(NSUInteger)dilationRateX
                 dilationRateY:(NSUInteger)dilationRateY;
@end

@interface MPSCNNBatchNormalizationNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source dataSource:(id<MPSCNNBatchNormalizationDataSource>)dataSource;
@property(nonatomic) MPSCNNBatchNormalizationFlags flags;
@end

@interface MPSCNNNormalizationNode : MPSNNFilterNode
@property(nonatomic) float alpha;
@property(nonatomic) float beta;
@property(nonatomic) float delta;
@end

@interface MPSCNNCrossChannelNormalizationNode : MPSCNNNormalizationNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source kernelSize:(NSUInteger)kernelSize;
@end

@interface MPSCNNSoftMaxNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSCNNLogSoftMaxNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSNNReductionSpatialMeanNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSNNGramMatrixCalculationNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source alpha:(float)alpha;
@end

@interface MPSCNNUpsamplingNearestNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source
           integerScaleFactorX:(NSUInteger)integerScaleFactorX
           integerScaleFactorY:(NSUInteger)integerScaleFactorY;
@end

@interface MPSCNNUpsamplingBilinearNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source
           integerScaleFactorX:(NSUInteger)integerScaleFactorX
           integerScaleFactorY:(NSUInteger)integerScaleFactorY
                  alignCorners:(BOOL)alignCorners;
@end

@interface MPSNNPadNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source
             paddingSizeBefore:(MPSImageCoordinate)before
              paddingSizeAfter:(MPSImageCoordinate)after
                      edgeMode:(MPSImageEdgeMode)edgeMode;
@property(nonatomic) float fillValue;
@end

@interface MPSCNNNeuronReLUNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a;
@end

@interface MPSCNNNeuronLinearNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a b:(float)b;
@end

@interface MPSCNNNeuronSigmoidNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSCNNNeuronHardSigmoidNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a b:(float)b;
@end

@interface MPSCNNNeuronTanHNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a b:(float)b;
@end

@interface MPSCNNNeuronAbsoluteNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSCNNNeuronSoftSignNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSCNNNeuronELUNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a;
@end

@interface MPSCNNNeuronReLUNNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a b:(float)b;
@end

@interface MPSCNNNeuronExponentialNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a b:(float)b c:(float)c;
@end

@interface MPSCNNNeuronLogarithmNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source a:(float)a b:(float)b c:(float)c;
@end

@interface MPSCNNNeuronGeLUNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source;
@end

@interface MPSCNNNeuronPReLUNode : MPSNNFilterNode
+ (instancetype)nodeWithSource:(MPSNNImageNode*)source aData:(NSData*)slopes;
@end

@interface MPSNNBinaryArithmeticNode : MPSNNFilterNode
+ (instancetype)nodeWithSources:(NSArray<MPSNNImageNode*>*)sources;
@property(nonatomic) float primaryScale;
@property(nonatomic) float secondaryScale;
@end

@interface MPSNNAdditionNode : MPSNNBinaryArithmeticNode
@end

@interface MPSNNSubtractionNode : MPSNNBinaryArithmeticNode
@end

@interface MPSNNMultiplicationNode : MPSNNBinaryArithmeticNode
@end

@interface MPSNNDivisionNode : MPSNNBinaryArithmeticNode
@end

@interface MPSNNConcatenationNode : MPSNNFilterNode
+ (instancetype)nodeWithSources:(NSArray<MPSNNImageNode*>*)sources;
@end

@interface MPSNNGraph : MPSKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device
                  resultImages:(NSArray<MPSNNImageNode*>*)results
              resultsAreNeeded:(BOOL*)areNeeded;
@property(nonatomic, readonly) NSArray<id<MPSHandle>>* sourceImageHandles;
@property(nonatomic, readonly) NSArray<id<MPSHandle>>* intermediateImageHandles;
@property(nonatomic) MPSImageFeatureChannelFormat format;
@property(nonatomic) id<MPSImageAllocator> destinationImageAllocator;
- (void)reloadFromDataSources;
- (MPSImageBatch*)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commands
                                sourceImages:(NSArray<MPSImageBatch*>*)images
                                sourceStates:(NSArray<MPSStateBatch*>*)states
                          intermediateImages:(NSMutableArray<MPSImageBatch*>*)exported
                           destinationStates:(NSMutableArray<MPSStateBatch*>*)resultStates;
@end
