#include "graph/network.h"

#include <unordered_map>

#include "core/text.h"

namespace mpsnn {

Network::Network(const std::vector<ImageNode>& result_nodes, const std::vector<ImageNode>& order) {
  if (result_nodes.empty()) fail("a graph needs at least one result");
  const std::vector<ImageNode> reached = ancestors(result_nodes);
  if (reached.size() > max_nodes) fail("a graph holds at most ", max_nodes, " nodes, got ", reached.size());

  std::unordered_map<const NodeState*, size_t> index_of;
  nodes.reserve(reached.size() + order.size());
  const auto add = [&](const ImageNode& handle) {
    if (!index_of.emplace(handle.state().get(), nodes.size()).second) return false;
    Node& node = nodes.emplace_back(Node{*handle.state(), handle, {}, {}});
    for (const ImageNode& source : node.description.sources) node.sources.push_back(index_of.at(source.state().get()));
    if (node.is_source()) node.declared = handle.source_options();
    return true;
  };
  const auto is_image_source = [](const ImageNode& node) {
    return node.state()->is_source() && node.source_options().layout != Layout::labels;
  };

  for (const ImageNode& source : order) {
    const std::string name = node_name(source.state()->description);
    if (!source.state()->is_source()) fail("sources must be ImageNodes that no filter computes, got ", name);
    if (!add(source)) fail(name, " is listed twice in sources");
  }
  for (const ImageNode& node : reached) {
    if (is_image_source(node) && add(node) && !order.empty()) {
      fail("the results need ", node_name(node.state()->description), ", which is not listed in sources");
    }
  }
  is_ordered = !order.empty() || nodes.size() <= 1;
  // Labels follow in the order of the losses that read them, each loss's labels before its weights.
  for (const std::vector<ImageNode>* readers : {&result_nodes, &reached}) {
    for (const ImageNode& reader : *readers) {
      for (const ImageNode& source : reader.state()->description.sources) {
        if (source.state()->is_source()) add(source);
      }
    }
  }
  for (const ImageNode& result : result_nodes) {
    if (result.state()->is_source()) add(result);
  }
  source_count = nodes.size();
  std::ranges::for_each(reached, add);
  for (const ImageNode& result : result_nodes) results.push_back(index_of.at(result.state().get()));

  std::vector<std::string> names;
  for (size_t index = source_count; index < nodes.size(); ++index) names.push_back(name_of(index));
  filter_names = std::make_shared<const std::vector<std::string>>(std::move(names));
  infer_source_channels();
}

std::vector<ImageNode> Network::handles(std::span<const Node> nodes) {
  std::vector<ImageNode> handles;
  for (const Node& node : nodes) handles.push_back(node.handle);
  return handles;
}

std::vector<ImageNode> Network::result_handles() const {
  std::vector<ImageNode> handles;
  for (const size_t result : results) handles.push_back(nodes[result].handle);
  return handles;
}

std::vector<std::string> Network::source_labels() const {
  std::vector<std::string> labels;
  for (const Node& source : sources()) labels.push_back(source.description.label);
  return labels;
}

std::string Network::name_of(size_t index) const {
  const NodeDescription& description = nodes[index].description;
  if (!description.label.empty()) return node_name(description);
  return text(node_name(description), " #", index < source_count ? index : index - source_count);
}

void Network::infer_source_channels() {
  std::vector<std::optional<int64_t>> channels(nodes.size());
  for (size_t index = nodes.size(); index-- > source_count;) {
    const Node& node = nodes[index];
    const bool may_cut = node.description.padding && !is_built_in(*node.description.padding);
    const auto needed = node.filter->source_channels  ? node.filter->source_channels
                        : node.filter->keeps_channels ? channels[index]
                                                      : std::nullopt;
    if (may_cut || !needed) continue;
    // In `1 - x`, the image is the second source.
    const bool constant_first = nodes[node.sources[0]].description.kind == constant_kind;
    channels[constant_first ? node.sources.back() : node.sources[0]] = needed;
  }
  for (size_t index = 0; index < source_count; ++index) {
    if (!nodes[index].declared.channels) nodes[index].declared.channels = channels[index];
  }
}

std::shared_ptr<const Network> Network::copy() const {
  std::unordered_map<const ParameterState*, Parameter> parameters;
  std::vector<ImageNode> copies;
  for (const Node& node : nodes) {
    NodeDescription description = node.description;
    for (size_t index = 0; index < node.sources.size(); ++index)
      description.sources[index] = copies[node.sources[index]];
    for (auto& [name, parameter] : description.parameters) {
      parameter = parameters.try_emplace(parameter.state(), parameter.copy()).first->second;
    }
    NodeState& copy = *copies.emplace_back(make_node(std::move(description))).state();
    copy.format = node.format;
    copy.stop_gradient = node.stop_gradient;
    copy.trainable = node.trainable;
  }
  std::vector<ImageNode> copied_results;
  for (const size_t result : results) copied_results.push_back(copies[result]);
  copies.erase(copies.begin() + static_cast<ptrdiff_t>(source_count), copies.end());
  const auto network = std::make_shared<Network>(copied_results, copies);
  network->is_ordered = is_ordered;
  return network;
}

}  // namespace mpsnn
