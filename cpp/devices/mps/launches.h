#pragma once

// The launches of kernels.metal that compute a step over dense buffers.

#include <vector>

#include "ops/program.h"

namespace mpsnn::mps {

/// Kernels index with 32 bits, and need some room to step past the end.
inline constexpr int64_t max_elements = 2'000'000'000;

using BufferId = size_t;

/// A dense array in an MTLBuffer.
struct Buffer {
  enum class Home { input, output, constant, scratch };
  Home home;
  /// The position among the program's inputs or outputs, or the scratch allocation, which others may share.
  size_t index;
  ChannelFormat format;
  size_t bytes;
  Tensor constant = {};
};

struct Launch {
  std::string kernel;
  /// A struct of kernel_arguments.h.
  std::vector<std::byte> arguments;
  /// The result comes first.
  std::vector<BufferId> buffers;
  int64_t threads;
};

bool has_kernel(const Op& op);

/// `operands` and `result` index `buffers`, to which this adds any tables and scratch space.
std::vector<Launch> launches_for(const Program& program, const Step& step, std::span<const BufferId> operands,
                                 BufferId result, std::vector<Buffer>& buffers);

/// Copies as many elements as `result` holds, and converts their format.
Launch copy_launch(BufferId source, BufferId result, const std::vector<Buffer>& buffers);

/// Adds a buffer of scratch space.
BufferId add_scratch(std::vector<Buffer>& buffers, int64_t elements, ChannelFormat format = ChannelFormat::float32);

}  // namespace mpsnn::mps
