#pragma once

// A lowered program as the commands of one command buffer: as few MPSNNGraphs as will do, with kernels between them.

#include <variant>

#include "devices/mps/launches.h"
#include "devices/mps/nodes.h"
#include "mpsnn/graph.h"

namespace mpsnn::mps {

using ImageId = size_t;

/// An MPSImageBatch.
struct Batch {
  Shape shape;
  /// Never bfloat16, which MPS lacks: such images are stored as float32.
  ChannelFormat format;
};

/// Copies a buffer into images, or uses its memory as their textures.
struct Pack {
  BufferId buffer;
  ImageId image;
};

/// Copies images into a buffer, unless they lie in its memory.
struct Unpack {
  ImageId image;
  BufferId buffer;
};

/// One MPSNNFilterNode.
struct Node {
  NodeKind kind;
  Op op;
  std::string label;
  std::vector<ImageId> sources;
  ImageId result;
  /// Float32 weights and bias, gamma and beta, or slopes.
  std::vector<BufferId> parameters = {};
  /// For a gradient node, the position of its forward node. Its one source is the incoming gradient.
  std::optional<size_t> forward = {};
  /// For each parameter of the forward node, the copy that takes its gradient from MPS, if it is wanted.
  std::array<std::optional<Launch>, 2> collections = {};
};

/// One MPSNNGraph. All its images have the same batch size.
struct Subgraph {
  std::vector<Node> nodes;
  std::vector<ImageId> sources, results;
};

using Command = std::variant<Launch, Pack, Unpack, Subgraph>;

/// The buffers that a command reads or writes.
std::vector<BufferId> buffers_of(const Command& command);

/// What a program's inputs and outputs are.
enum class Boundary { buffers, images };

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Batch> images;
  /// The bytes of each scratch allocation.
  std::vector<size_t> scratch;
  std::vector<Command> commands;
  /// One for each command.
  std::vector<StepReport> reports;
  /// Only for Boundary::images.
  std::vector<ImageId> input_images, output_images;
};

Schedule make_schedule(const Program& lowered, Boundary boundary);

}  // namespace mpsnn::mps
