#pragma once

#include <optional>
#include <vector>

#include "devices/cuda/gpu.h"

namespace mpsnn::cuda {

/// One run's arrays in GPU memory. Those on the host travel through pinned memory, on streams of their own, so that
/// they overlap with other runs.
class Transfers {
 public:
  /// Starts the uploads.
  Transfers(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  Transfers(const Transfers&) = delete;
  ~Transfers();

  /// These two enclose the run's work on the compute stream.
  void before_run();
  void after_run();
  /// Waits for the run, and fills the caller's outputs.
  void finish();

  /// Aligned addresses in GPU memory.
  std::vector<std::byte*> inputs, outputs;

 private:
  struct Staged {
    Tensor tensor;
    Memory on_gpu, pinned;
  };

  std::byte* place(const Tensor& tensor, std::vector<Staged>& staged);

  std::vector<Staged> staged_inputs_, staged_outputs_;
  std::optional<Event> uploaded_, done_;
};

/// A copy of a host tensor in GPU memory. It waits for the copy, and for no run.
Tensor to_gpu(const Tensor& tensor);

}  // namespace mpsnn::cuda
