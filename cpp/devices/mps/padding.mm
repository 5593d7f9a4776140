#include "devices/mps/padding.h"

using mpsnn::EdgeMode;
using mpsnn::mps::NodePadding;

namespace {

/// The numbers that an archive holds, by key.
std::array<std::pair<NSString*, int64_t*>, 6> archived_numbers(NodePadding& padding) {
  return {{{@"height", &padding.result.height},
           {@"width", &padding.result.width},
           {@"offsetY", &padding.offset.height},
           {@"offsetX", &padding.offset.width},
           {@"kernelOffsetY", &padding.kernel_offset.height},
           {@"kernelOffsetX", &padding.kernel_offset.width}}};
}

}  // namespace

@implementation MpsnnResolvedPadding {
  NodePadding _padding;
}

- (instancetype)initWithPadding:(const NodePadding&)padding {
  if ((self = [super init])) _padding = padding;
  return self;
}

- (MPSNNPaddingMethod)paddingMethod {
  // MPS first works out a size from the other bits, and only this one never leaves it empty.
  return MPSNNPaddingMethodCustom | MPSNNPaddingMethodSizeSame;
}

- (NSString*)label {
  return @"resolved by mpsnn";
}

- (MPSImageDescriptor*)destinationImageDescriptorForSourceImages:(NSArray<MPSImage*>*)sourceImages
                                                    sourceStates:(NSArray<MPSState*>*)sourceStates
                                                       forKernel:(MPSKernel*)kernel
                                             suggestedDescriptor:(MPSImageDescriptor*)descriptor {
  // A gradient kernel takes its windows from the forward kernel's state.
  if (![kernel isKindOfClass:[MPSCNNKernel class]]) return descriptor;
  MPSCNNKernel* filter = (MPSCNNKernel*)kernel;
  filter.offset = MPSOffset{_padding.offset.width, _padding.offset.height, 0};
  filter.edgeMode = _padding.edge_mode == EdgeMode::clamp ? MPSImageEdgeModeClamp : MPSImageEdgeModeZero;
  if ([kernel isKindOfClass:[MPSCNNConvolutionTranspose class]]) {
    MPSCNNConvolutionTranspose* transposed = (MPSCNNConvolutionTranspose*)kernel;
    transposed.kernelOffsetX = _padding.kernel_offset.width;
    transposed.kernelOffsetY = _padding.kernel_offset.height;
  }
  descriptor.width = _padding.result.width;
  descriptor.height = _padding.result.height;
  return descriptor;
}

+ (BOOL)supportsSecureCoding {
  return YES;
}

- (void)encodeWithCoder:(NSCoder*)coder {
  for (const auto& [key, number] : archived_numbers(_padding)) [coder encodeInteger:*number forKey:key];
  [coder encodeInteger:_padding.edge_mode == EdgeMode::clamp forKey:@"clamps"];
}

- (instancetype)initWithCoder:(NSCoder*)coder {
  NodePadding padding;
  for (const auto& [key, number] : archived_numbers(padding)) *number = [coder decodeIntegerForKey:key];
  padding.edge_mode = [coder decodeIntegerForKey:@"clamps"] ? EdgeMode::clamp : EdgeMode::zero;
  // MPS would abort on a size that no image can have.
  const auto [least, most] = std::minmax(padding.result.height, padding.result.width);
  return least >= 1 && most <= mpsnn::mps::max_side ? [self initWithPadding:padding] : nil;
}

@end

id<MPSNNPadding> mpsnn::mps::make_policy(const NodePadding& padding) {
  if (padding.stock) return [MPSNNDefaultPadding paddingWithMethod:static_cast<MPSNNPaddingMethod>(*padding.stock)];
  return [[MpsnnResolvedPadding alloc] initWithPadding:padding];
}
