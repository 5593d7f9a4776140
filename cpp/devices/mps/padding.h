#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include "devices/mps/nodes.h"

/// A padding policy that the core has already resolved: it only hands MPS the numbers.
@interface MpsnnResolvedPadding : NSObject <MPSNNPadding>
- (instancetype)initWithPadding:(const mpsnn::mps::NodePadding&)padding;
@end

namespace mpsnn::mps {

id<MPSNNPadding> make_policy(const NodePadding& padding);

}  // namespace mpsnn::mps
