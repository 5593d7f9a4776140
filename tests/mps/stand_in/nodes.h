// What the stand-in's graph knows about its nodes.
#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include "ops/builder.h"
#include "resources.h"

@interface MPSNNImageNode ()
/// Nil for a source of the graph.
@property(nonatomic, unsafe_unretained) MPSNNFilterNode* parent;
@end

@interface MPSNNFilterNode () {
 @public
  std::vector<MPSNNImageNode*> sources;
  /// Keeps the filters behind `sources` alive.
  std::vector<MPSNNFilterNode*> parents;
  /// As they were last loaded from the data source.
  std::vector<mpsnn::Tensor> parameters;
  /// Only in a gradient node.
  MPSNNFilterNode* forward;
}
- (void)loadParameters;
/// Adds the steps that compute a forward node from its sources, and then its parameters.
- (mpsnn::Value)apply:(mpsnn::Values)operands;
/// Calls the data source's update method.
- (void)offerGradients:(const std::vector<id<MTLBuffer>>&)gradients commands:(id<MTLCommandBuffer>)commands;
@end
