#pragma once

#include "graph/node_state.h"

namespace mpsnn {

/// The nodes behind some results, as they were when it was made. Only their parameters can still change.
class Network {
 public:
  static constexpr size_t max_nodes = 1'000'000;

  struct Node : NodeState {
    ImageNode handle;
    /// Indices into Network::nodes.
    std::vector<size_t> sources;
    /// For a source: how it was declared, with the channel count that weights fix.
    SourceOptions declared;
  };

  /// `order` may name sources that no result reads, and need not name labels, which then come last.
  Network(const std::vector<ImageNode>& results, const std::vector<ImageNode>& order);

  /// The sources in calling order, then the filters, each after those that it reads.
  std::vector<Node> nodes;
  size_t source_count = 0;
  std::vector<size_t> results;
  /// Whether the caller chose the order of the sources, or there is only one to choose.
  bool is_ordered = false;
  /// The name of each filter, for messages.
  std::shared_ptr<const std::vector<std::string>> filter_names;

  std::span<const Node> sources() const { return std::span(nodes).first(source_count); }
  std::span<const Node> filters() const { return std::span(nodes).subspan(source_count); }
  static std::vector<ImageNode> handles(std::span<const Node> nodes);
  std::vector<ImageNode> result_handles() const;
  std::vector<std::string> source_labels() const;
  std::string name_of(size_t index) const;
  /// The same network over new nodes and new parameters.
  std::shared_ptr<const Network> copy() const;

 private:
  void infer_source_channels();
};

}  // namespace mpsnn
