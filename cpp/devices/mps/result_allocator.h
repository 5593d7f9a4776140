#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

/// Gives a graph the images that it has been offered for one result, in their order, and otherwise new ones.
@interface MpsnnResultAllocator : NSObject <MPSImageAllocator>
/// For the next encoding. It may be nil.
- (void)offer:(MPSImageBatch*)images;
/// Ends an encoding. Returns whether `result` is exactly what was offered, or else uses none of it.
- (BOOL)acceptResult:(MPSImageBatch*)result;
@end
