#include "devices/mps/result_allocator.h"

#include <utility>

@implementation MpsnnResultAllocator {
  MPSImageBatch* _offered;
  NSUInteger _taken;
}

- (void)offer:(MPSImageBatch*)images {
  _offered = images;
  _taken = 0;
}

- (BOOL)acceptResult:(MPSImageBatch*)result {
  MPSImageBatch* const offered = std::exchange(_offered, nil);
  if (_taken == 0) return YES;
  if (result.count != offered.count) return NO;
  for (NSUInteger index = 0; index < result.count; ++index) {
    if (result[index].texture != offered[index].texture) return NO;
  }
  return YES;
}

- (MPSImage*)imageForCommandBuffer:(id<MTLCommandBuffer>)commands
                   imageDescriptor:(MPSImageDescriptor*)descriptor
                            kernel:(MPSKernel*)kernel {
  MPSImage* const next = _taken < _offered.count ? _offered[_taken] : nil;
  const bool fits = next && next.width == descriptor.width && next.height == descriptor.height &&
                    next.featureChannels == descriptor.featureChannels && descriptor.numberOfImages == 1;
  if (!fits)
    return [[MPSImage defaultAllocator] imageForCommandBuffer:commands imageDescriptor:descriptor kernel:kernel];
  ++_taken;
  return next;
}

// An offer lasts for one encoding, so there is nothing to archive.

+ (BOOL)supportsSecureCoding {
  return YES;
}

- (void)encodeWithCoder:(NSCoder*)coder {
}

- (instancetype)initWithCoder:(NSCoder*)coder {
  return [super init];
}

@end
