#pragma once

#include "graph/filter.h"

namespace mpsnn {

inline constexpr std::string_view source_kind = "Source", constant_kind = "Constant";

/// What the handles of one node share: a source, or a filter with its result image.
struct NodeState {
  /// Counts up as nodes are made, so a node's sources come before it.
  uint64_t id = 0;
  NodeDescription description;
  std::shared_ptr<const Filter> filter;
  std::optional<ChannelFormat> format;
  bool stop_gradient = false;
  bool trainable = true;

  NodeState() = default;
  NodeState(const NodeState&) = default;
  ~NodeState();

  bool is_source() const { return description.kind == source_kind; }
  std::shared_ptr<const Padding> padding_policy() const;
  /// The parameters among the first `count` that its filter names.
  std::vector<Parameter> ordered_parameters(size_t count = SIZE_MAX) const;
  /// The kind of this filter's gradient filters.
  std::string gradient_kind() const;
};

/// Makes a source or a filter, after checking all that can be checked without sizes.
ImageNode make_node(NodeDescription description);

/// Such as `ConvolutionNode "stem"`, for messages.
std::string node_name(const NodeDescription& description);

/// The nodes that `results` depend on, themselves included, each after its sources.
std::vector<ImageNode> ancestors(const std::vector<ImageNode>& results);

SourceOptions read_source_options(AttributeReader& read);

/// Whether a policy is one of the library's own, none of which changes the channels that a node reads.
bool is_built_in(const Padding& policy);

}  // namespace mpsnn
