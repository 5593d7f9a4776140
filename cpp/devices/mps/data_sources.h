#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include <functional>

#include "devices/mps/schedule.h"

namespace mpsnn::mps {

/// Takes the buffer in which MPS leaves the gradient of one of a node's parameters.
using Collector = std::function<void(id<MTLCommandBuffer>, size_t parameter, id<MTLBuffer> gradient)>;

}  // namespace mpsnn::mps

/// A node's parameters. MPS may call this on any thread, so it holds no Python object.
/// Its update callbacks change nothing: a step's update must wait until every gradient is known to be finite.
@interface MpsnnDataSource : NSObject <NSCopying> {
 @public
  /// Set only while the graph is being encoded.
  mpsnn::mps::Collector collector;
}
/// A parameter that is not a constant starts as zeros.
- (instancetype)initWithNode:(const mpsnn::mps::Node&)node schedule:(const mpsnn::mps::Schedule&)schedule;
/// Lets MPS read a parameter that is not a constant where it lies, at its next reload. The memory must outlast the
/// encoding that follows.
- (void)lendParameter:(size_t)index buffer:(id<MTLBuffer>)buffer;
@end

@interface MpsnnConvolutionDataSource : MpsnnDataSource <MPSCNNConvolutionDataSource>
@end

@interface MpsnnBatchNormalizationDataSource : MpsnnDataSource <MPSCNNBatchNormalizationDataSource>
@end
