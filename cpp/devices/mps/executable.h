#pragma once

#include <mutex>

#include "devices/device.h"
#include "devices/mps/compiled_graph.h"

namespace mpsnn::mps {

/// A schedule with its MPSNNGraphs. Threads take turns to encode, and wait for the GPU side by side.
class MetalExecutable final : public Executable {
 public:
  MetalExecutable(std::shared_ptr<const Context> context, Schedule schedule);

  // For Boundary::buffers.
  void run(Tensors inputs, Tensors outputs) const override { start(inputs, outputs)(); }
  std::function<void()> start(Tensors inputs, Tensors outputs) const override;
  std::vector<StepReport> steps() const override { return schedule_.reports; }
  std::vector<StepReport> profile(Tensors inputs, Tensors outputs) const override;

  /// For Boundary::images. The caller owns the command buffer, and an autorelease pool.
  NSArray<MPSImageBatch*>* encode(id<MTLCommandBuffer> commands, NSArray<MPSImageBatch*>* sources) const;

 private:
  class Flight;

  /// Binds constants, new scratch space and new images for each Pack that needs them.
  Bindings make_workspace() const;
  /// Binds images over the outputs' own memory, wherever a graph could write them there.
  void offer_result_images(Bindings& bindings) const;
  void encode(const Command& command, KernelPass& pass, Bindings& bindings) const;
  /// With `reports`, each command runs by itself and is timed.
  std::shared_ptr<Flight> launch(Tensors inputs, Tensors outputs, std::vector<StepReport>* reports) const;
  /// Whether a command has a parameter that lives there.
  bool has_parameter_in(const Command& command, Buffer::Home home) const;
  bool has_computed_parameter(const Command& command) const;

  const std::shared_ptr<const Context> context_;
  const Schedule schedule_;
  std::map<const Command*, CompiledGraph> graphs_;
  /// The constants that kernels read, by BufferId.
  std::vector<id<MTLBuffer>> constants_;

  mutable std::mutex mutex_;
  /// Runs in flight can share this, since they are on one queue.
  mutable std::optional<Bindings> workspace_;
  /// The last run, if the next must wait for it to reload parameters.
  mutable id<MTLCommandBuffer> previous_;
};

/// Without a context it uses the default GPU. `boundary` is that of every program that it compiles.
std::shared_ptr<Device> make_metal_device(std::shared_ptr<const Context> context, const GraphOptions& options,
                                          Boundary boundary);

}  // namespace mpsnn::mps
