// Gradient filters, and the walk that joins them into a training graph.

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "core/text.h"
#include "graph/node_state.h"

namespace mpsnn {
namespace {

using Derivative = Filter::Derivative;

FilterNode gradient_node(const ImageNode& forward, const ImageNode& gradient, Attributes which, bool of_source) {
  const NodeState& node = *forward.state();
  const std::string& label = node.description.label;
  const std::string suffix = of_source
                                 ? text(".gradient", node.filter->operands > 1 ? text(which.at("source_index")) : "")
                                 : text('.', *which.at("parameter").as<std::string>(), "_gradient");
  return FilterNode({.kind = of_source ? node.gradient_kind() : "ParameterGradient",
                     .sources = {gradient, forward},
                     .attributes = std::move(which),
                     .label = label.empty() ? "" : label + suffix});
}

/// Carries gradients back from one image, making only those that `wanted` accepts.
class BackwardWalk {
 public:
  using Wanted = std::function<bool(const ImageNode&)>;

  BackwardWalk(const ImageNode& last, const std::optional<ImageNode>& gradient, Wanted wanted, NodeHandler handler)
      : wanted_(std::move(wanted)), handler_(std::move(handler)) {
    const NodeState& node = *last.state();
    if (node.filter->derivative != Derivative::own) {
      totals_.emplace(&node, gradient.value_or(last));
    } else if (gradient) {
      fail(node_name(node.description), ": its result is already the gradient, so it takes no source gradient");
    } else {
      totals_.emplace(node.description.sources[0].state().get(), last);
    }
    const std::vector<ImageNode> images = ancestors({last});
    for (const ImageNode& image : std::views::reverse(images)) pass_through(image);
  }

  std::optional<ImageNode> gradient_of(const ImageNode& image) const {
    const auto found = totals_.find(image.state().get());
    return found == totals_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The new nodes that no other reads.
  std::vector<FilterNode> ends() const {
    std::unordered_set<const NodeState*> read;
    for (const FilterNode& node : made_) {
      for (const ImageNode& source : node.state()->description.sources) read.insert(source.state().get());
    }
    std::vector<FilterNode> ends = made_;
    std::erase_if(ends, [&](const FilterNode& node) { return read.contains(node.state().get()); });
    return ends;
  }

 private:
  void pass_through(const ImageNode& image) {
    const NodeState& node = *image.state();
    const auto gradient = gradient_of(image);
    if (!gradient || node.stop_gradient || node.filter->derivative == Derivative::zero) return;
    for (size_t index = 0; index < node.filter->operands; ++index) {
      const ImageNode source = node.description.sources[index];
      if (!wanted_(source)) continue;
      const FilterNode share = image.filter()->gradient_filter_for_source(*gradient, index);
      announce(share, image.filter(), source, *gradient);
      const auto [total, is_first] = totals_.emplace(source.state().get(), share);
      if (is_first) continue;
      const FilterNode sum({.kind = "Addition", .sources = {total->second, share}});
      total->second = sum;
      announce(sum, std::nullopt, source, share);
    }
  }

  void announce(const FilterNode& node, const std::optional<FilterNode>& forward, const ImageNode& source,
                const ImageNode& gradient) {
    made_.push_back(node);
    if (handler_) handler_(node, forward, source, gradient);
  }

  Wanted wanted_;
  NodeHandler handler_;
  std::unordered_map<const NodeState*, ImageNode> totals_;
  std::vector<FilterNode> made_;
};

bool is_data(const ImageNode& image) {
  const NodeState& node = *image.state();
  if (node.is_source()) return image.source_options().layout != Layout::labels;
  return node.description.kind != constant_kind || node.trainable;
}

}  // namespace

FilterNode FilterNode::gradient_filter_for_source(const ImageNode& gradient, size_t index) const {
  return gradient_node(*this, gradient, {{"source_index", index}}, true);
}

FilterNode FilterNode::gradient_filter(const ImageNode& gradient) const {
  const bool is_loss = kind() == "ForwardLoss";
  if (kind() == "Concatenation" || (state()->filter->operands > 1 && !is_loss && result_state())) {
    fail(node_name(state()->description), ": has one gradient for each source; use gradient_filters");
  }
  return gradient_filter_for_source(gradient, 0);
}

std::vector<FilterNode> FilterNode::gradient_filters(const ImageNode& gradient) const {
  std::vector<FilterNode> filters{gradient_filter_for_source(gradient, 0)};
  while (filters.size() < state()->filter->operands) {
    filters.push_back(gradient_filter_for_source(gradient, filters.size()));
  }
  return filters;
}

std::vector<FilterNode> FilterNode::training_graph(const std::optional<ImageNode>& source_gradient,
                                                   const NodeHandler& node_handler) const {
  return BackwardWalk(*this, source_gradient, is_data, node_handler).ends();
}

std::vector<ImageNode> gradients(const ImageNode& result, const std::vector<ImageNode>& images,
                                 const std::vector<Parameter>& parameters,
                                 const std::optional<ImageNode>& source_gradient) {
  const std::vector<ImageNode> network = ancestors({result});
  std::unordered_set<const NodeState*> leads_to_target;
  std::unordered_map<const ParameterState*, std::vector<std::pair<ImageNode, std::string>>> owners;
  for (const ImageNode& image : images) leads_to_target.insert(image.state().get());
  for (const Parameter& parameter : parameters) owners[parameter.state()];
  const auto wanted = [&](const ImageNode& image) { return leads_to_target.contains(image.state().get()); };
  for (const ImageNode& image : network) {
    const NodeDescription& description = image.state()->description;
    if (std::ranges::any_of(description.sources, wanted)) leads_to_target.insert(image.state().get());
    for (const auto& [name, parameter] : description.parameters) {
      if (!owners.contains(parameter.state())) continue;
      owners[parameter.state()].emplace_back(image, name);
      leads_to_target.insert(image.state().get());
    }
  }

  std::optional<ImageNode> start = source_gradient;
  if (!start && result.state()->filter->derivative != Derivative::own) {
    start = FilterNode({.kind = "InitialGradient", .sources = {result}});
  }
  const BackwardWalk walk(result, start, wanted, {});
  const auto refuse = [&](const std::string& target) {
    fail("no gradient reaches ", target, " from ", node_name(result.state()->description));
  };

  std::vector<ImageNode> found;
  for (const ImageNode& image : images) {
    const auto gradient = walk.gradient_of(image);
    if (!gradient) refuse(node_name(image.state()->description));
    found.push_back(*gradient);
  }
  for (const Parameter& parameter : parameters) {
    std::optional<ImageNode> total;
    for (const auto& [owner, name] : owners[parameter.state()]) {
      const auto gradient = walk.gradient_of(owner);
      if (!gradient || owner.stop_gradient()) continue;
      const FilterNode share = gradient_node(owner, *gradient, {{"parameter", name}}, false);
      total = total ? FilterNode({.kind = "Addition", .sources = {*total, share}}) : share;
    }
    if (!total) refuse(text("parameter ", found.size() - images.size()));
    found.push_back(*total);
  }
  return found;
}

}  // namespace mpsnn
