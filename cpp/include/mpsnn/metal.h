#pragma once

// For Objective-C++ apps, under ARC, that keep their images on the GPU.

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include "mpsnn/graph.h"

namespace mpsnn {

/// Encodes a graph into the app's own command buffers, as MPSNNGraph does. Threads can share it.
///
/// It sees the graph's current weights, and takes its format. It makes no check against the CPU, and has none to fall
/// back on: a graph that MPS cannot express throws.
class MetalEncoder {
 public:
  /// The graph's sources must have the layout NHWC.
  MetalEncoder(const Graph& graph, id<MTLDevice> device);

  /// Takes a batch of single images for each of Graph::sources(), and returns one for each of Graph::results().
  /// They are valid once the caller has committed `commands` and it has run. To read one on the host, copy it out.
  /// The read count of a temporary source goes down by one.
  NSArray<MPSImageBatch*>* encode(id<MTLCommandBuffer> commands, NSArray<MPSImageBatch*>* sources) const;
  /// For a graph with one source and one result.
  MPSImage* encode(id<MTLCommandBuffer> commands, MPSImage* source) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace mpsnn
