#pragma once

#include "devices/mps/context.h"
#include "devices/mps/data_sources.h"
#include "devices/mps/result_allocator.h"

namespace mpsnn::mps {

/// The Metal objects behind a schedule's buffers and images, for one run.
struct Bindings {
  std::vector<id<MTLBuffer>> buffers;
  std::vector<MPSImageBatch*> images;
};

/// The MPSNNGraph of one subgraph, with its data sources. One thread may use it at a time.
class CompiledGraph {
 public:
  /// Keeps references to its arguments.
  CompiledGraph(const Context& context, const Schedule& schedule, const Subgraph& subgraph);

  /// Binds the graph's results, which MPS may write into images that are bound already. MPS reads the parameters that
  /// are not constants now, so the GPU must have finished writing them, and any earlier run of this graph.
  void encode(id<MTLCommandBuffer> commands, Bindings& bindings) const;

 private:
  void reload_parameters(const Bindings& bindings) const;

  const Context& context_;
  const Schedule& schedule_;
  const Subgraph& subgraph_;
  /// One for each node, or nil.
  std::vector<MpsnnDataSource*> data_sources_;
  /// One for each result.
  std::vector<MpsnnResultAllocator*> allocators_;
  MPSNNGraph* graph_;
};

inline MPSImageFeatureChannelFormat channel_format(const Batch& batch) {
  return static_cast<MPSImageFeatureChannelFormat>(batch.format);
}

}  // namespace mpsnn::mps
