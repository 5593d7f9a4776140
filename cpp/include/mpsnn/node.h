#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "mpsnn/attribute.h"
#include "mpsnn/padding.h"
#include "mpsnn/parameter.h"

namespace mpsnn {

struct NodeState;
class FilterNode;

/// How the axes of a source array are read.
enum class Layout {
  nhwc,
  nchw,
  nhw,     ///< Images of one channel.
  plain,   ///< An array of any rank, taken as it is. A graph with such a first source gives results as they are.
  labels,  ///< Class indices (N) or (N, H, W), or values shaped like a loss's predictions.
};

struct SourceOptions {
  Layout layout = Layout::nhwc;
  std::optional<int64_t> channels = {}, height = {}, width = {};
  /// With unorm8 or unorm16, integers mean 0 to 1.
  std::optional<ChannelFormat> format = {};
  /// For Layout::plain: the sizes, with -1 where any will do.
  std::optional<Shape> shape = {};
};

/// MPSNNImageNode: a handle to a source of a graph, or to the result of a filter. Nodes hold no sizes.
class ImageNode {
 public:
  /// Makes a source.
  explicit ImageNode(std::string label = {}, const SourceOptions& options = {});
  explicit ImageNode(std::shared_ptr<NodeState> state) : state_(std::move(state)) {}

  std::string label() const;
  void set_label(std::string label) const;
  /// Without a format, a result takes that of its first source if that is computed, otherwise the graph's.
  std::optional<ChannelFormat> format() const;
  void set_format(std::optional<ChannelFormat> format) const;
  /// Training passes no gradient back through this image.
  bool stop_gradient() const;
  void set_stop_gradient(bool stop) const;

  /// The filter that computes this image. A source has none.
  std::optional<FilterNode> filter() const;
  /// How a source was declared.
  SourceOptions source_options() const;
  /// The channel count, where declarations and weights fix it.
  std::optional<int64_t> channels() const;

  const std::shared_ptr<NodeState>& state() const { return state_; }
  bool operator==(const ImageNode&) const = default;

 private:
  std::shared_ptr<NodeState> state_;
};

/// MPSNNStateNode: links a gradient node to the forward filter that it differentiates.
class StateNode {
 public:
  explicit StateNode(std::shared_ptr<NodeState> state) : state_(std::move(state)) {}
  FilterNode filter() const;
  bool operator==(const StateNode&) const = default;

 private:
  std::shared_ptr<NodeState> state_;
};

using Parameters = std::map<std::string, Parameter, std::less<>>;

/// All that defines a filter. The typed node classes, Python and the model file all build nodes from this.
struct NodeDescription {
  /// The class name without "Node", such as "PoolingMax".
  std::string kind;
  /// A state that the filter reads stands here as the result image of its forward filter.
  std::vector<ImageNode> sources = {};
  Attributes attributes = {};
  Parameters parameters = {};
  /// Null for MPS's default.
  std::shared_ptr<const Padding> padding = {};
  std::string label = {};
};

/// Sees each node that training_graph() makes. `inference_node` is empty for the sums that it inserts.
using NodeHandler = std::function<void(const FilterNode& gradient_node, const std::optional<FilterNode>& inference_node,
                                       const ImageNode& inference_source, const ImageNode& gradient_source)>;

/// MPSNNFilterNode: a handle to one stage of a network. It stands for its result image wherever one is wanted.
class FilterNode : public ImageNode {
 public:
  explicit FilterNode(NodeDescription description);
  explicit FilterNode(std::shared_ptr<NodeState> state) : ImageNode(std::move(state)) {}

  /// With every default filled in, and weights in MPS's order.
  NodeDescription description() const;
  std::string kind() const;

  ImageNode result_image() const { return *this; }
  /// Gradient filters and constants have no state.
  std::optional<StateNode> result_state() const;
  std::vector<StateNode> result_states() const;

  std::shared_ptr<const Padding> padding_policy() const;
  void set_padding_policy(std::shared_ptr<const Padding> policy) const;
  /// Checks the new value as the constructor would. Graphs that exist keep the old one.
  void set_attribute(const std::string& name, Attribute value) const;
  /// A frozen node keeps its weights and statistics in training.
  bool trainable() const;
  void set_trainable(bool trainable) const;

  /// The gradient with respect to the filter's only source. `gradient` belongs to its result.
  FilterNode gradient_filter(const ImageNode& gradient) const;
  /// One gradient filter for each source.
  std::vector<FilterNode> gradient_filters(const ImageNode& gradient) const;
  /// The gradient filter for the source at `index`.
  FilterNode gradient_filter_for_source(const ImageNode& gradient, size_t index) const;

  /// Builds the backward pass from this filter to the sources, and returns its end nodes. Without
  /// `source_gradient`, the filter's own result is the gradient, as it is for a loss node.
  std::vector<FilterNode> training_graph(const std::optional<ImageNode>& source_gradient = {},
                                         const NodeHandler& node_handler = {}) const;
};

/// The gradient of `result` with respect to each image, and then each parameter. Without `source_gradient` it is
/// the gradient of the sum of `result`, or for a loss node, of its loss.
std::vector<ImageNode> gradients(const ImageNode& result, const std::vector<ImageNode>& images,
                                 const std::vector<Parameter>& parameters = {},
                                 const std::optional<ImageNode>& source_gradient = {});

/// Expands the bits of a binary convolution, [out][height][width][ceil(in / 32)], to OHWI weights of -1 and 1.
Tensor unpack_binary_weights(std::span<const uint32_t> words, const Shape& shape);

}  // namespace mpsnn
