#include <atomic>
#include <unordered_set>

#include "core/text.h"
#include "graph/node_state.h"

namespace mpsnn {
namespace {

constexpr std::string_view layout_names[] = {"NHWC", "NCHW", "NHW", "plain", "labels"};

std::shared_ptr<const Filter> make_filter(NodeDescription& description) {
  return blaming([&] { return node_name(description); },
                 [&] {
                   // One function makes the gradient filters of every kind that has no special one.
                   auto kind = kinds().find(description.kind);
                   if (kind == kinds().end() && description.kind.ends_with("Gradient")) kind = kinds().find("Gradient");
                   if (kind == kinds().end()) fail("there is no such kind of node");
                   Setup setup(description);
                   auto filter = std::make_shared<const Filter>(kind->second(setup));
                   setup.finish();
                   return filter;
                 });
}

/// Leaves the node as it was if the change is refused.
void redefine(NodeState& node, const std::function<void(NodeDescription&)>& change) {
  NodeDescription description = node.description;
  change(description);
  node.filter = make_filter(description);
  node.description = std::move(description);
}

NodeDescription describe_source(std::string label, const SourceOptions& options) {
  Attributes attributes{{"layout", static_cast<int>(options.layout)}};
  if (options.channels) attributes["channels"] = *options.channels;
  if (options.height) attributes["height"] = *options.height;
  if (options.width) attributes["width"] = *options.width;
  if (options.shape) attributes["shape"] = Attribute::List(options.shape->begin(), options.shape->end());
  return {.kind = std::string(source_kind), .attributes = std::move(attributes), .label = std::move(label)};
}

}  // namespace

NodeState::~NodeState() {
  // A long chain would overflow the stack if each node freed its own sources, so the outermost one frees them all.
  thread_local std::vector<ImageNode>* orphans = nullptr;
  if (orphans) {
    std::ranges::move(description.sources, std::back_inserter(*orphans));
    return;
  }
  orphans = &description.sources;
  while (!orphans->empty()) {
    const ImageNode last = std::move(orphans->back());
    orphans->pop_back();
  }
  orphans = nullptr;
}

std::shared_ptr<const Padding> NodeState::padding_policy() const {
  return description.padding ? description.padding : DefaultPadding::with_method(filter->default_padding);
}

std::vector<Parameter> NodeState::ordered_parameters(size_t count) const {
  std::vector<Parameter> ordered;
  for (const std::string& name : std::span(filter->parameters).first(std::min(count, filter->parameters.size()))) {
    if (description.parameters.contains(name)) ordered.push_back(description.parameters.at(name));
  }
  return ordered;
}

std::string NodeState::gradient_kind() const {
  return filter->gradient_kind.empty() ? description.kind + "Gradient" : filter->gradient_kind;
}

ImageNode make_node(NodeDescription description) {
  static std::atomic<uint64_t> made = 0;
  const auto node = std::make_shared<NodeState>();
  node->filter = make_filter(description);
  node->trainable = description.kind != constant_kind;
  node->description = std::move(description);
  node->id = made++;
  return ImageNode(node);
}

std::string node_name(const NodeDescription& description) {
  const std::string kind = description.kind == source_kind ? "source" : description.kind + "Node";
  return description.label.empty() ? kind : text(kind, " \"", description.label, '"');
}

std::vector<ImageNode> ancestors(const std::vector<ImageNode>& results) {
  std::vector<ImageNode> found;
  std::unordered_set<const NodeState*> seen;
  const auto visit = [&](const ImageNode& node) {
    if (seen.insert(node.state().get()).second) found.push_back(node);
  };
  std::ranges::for_each(results, visit);
  for (size_t next = 0; next < found.size(); ++next) {
    std::ranges::for_each(found[next].state()->description.sources, visit);
  }
  std::ranges::sort(found, {}, [](const ImageNode& node) { return node.state()->id; });
  return found;
}

SourceOptions read_source_options(AttributeReader& read) {
  SourceOptions options{.layout = read.choice<Layout>("layout", layout_names, Layout::nhwc)};
  if (options.layout == Layout::plain && read.has("shape")) options.shape = read.integers("shape", -1);
  if (options.layout == Layout::plain || options.layout == Layout::labels) return options;
  options.channels = read.optional_integer("channels");
  options.height = read.optional_integer("height");
  options.width = read.optional_integer("width");
  if (options.layout == Layout::nhw) options.channels = read.integer("channels", 1, 1, 1);
  return options;
}

bool is_built_in(const Padding& policy) {
  return dynamic_cast<const DefaultPadding*>(&policy) || dynamic_cast<const AutoPadding*>(&policy) ||
         dynamic_cast<const ExplicitPadding*>(&policy);
}

ImageNode::ImageNode(std::string label, const SourceOptions& options)
    : ImageNode(make_node(describe_source(std::move(label), options))) {
  set_format(options.format);
}

std::string ImageNode::label() const { return state_->description.label; }
void ImageNode::set_label(std::string label) const { state_->description.label = std::move(label); }
std::optional<ChannelFormat> ImageNode::format() const { return state_->format; }
bool ImageNode::stop_gradient() const { return state_->stop_gradient; }
void ImageNode::set_stop_gradient(bool stop) const { state_->stop_gradient = stop; }
std::optional<int64_t> ImageNode::channels() const { return state_->filter->known.channels; }

void ImageNode::set_format(std::optional<ChannelFormat> format) const {
  if (format) name(*format);  // Refuses a number that is no format.
  state_->format = format;
}

std::optional<FilterNode> ImageNode::filter() const {
  return state_->is_source() ? std::nullopt : std::optional(FilterNode(state_));
}

SourceOptions ImageNode::source_options() const {
  if (!state_->is_source()) fail(node_name(state_->description), " is not a source");
  Attributes attributes = state_->description.attributes;
  AttributeReader read(attributes);
  SourceOptions options = read_source_options(read);
  options.format = format();
  return options;
}

FilterNode StateNode::filter() const { return FilterNode(state_); }

FilterNode::FilterNode(NodeDescription description) : ImageNode(make_node(std::move(description))) {}

NodeDescription FilterNode::description() const { return state()->description; }
std::string FilterNode::kind() const { return state()->description.kind; }
bool FilterNode::trainable() const { return state()->trainable; }
void FilterNode::set_trainable(bool trainable) const { state()->trainable = trainable; }
std::shared_ptr<const Padding> FilterNode::padding_policy() const { return state()->padding_policy(); }

std::optional<StateNode> FilterNode::result_state() const {
  const bool has_state = state()->filter->derivative == Filter::Derivative::defined && kind() != constant_kind;
  return has_state ? std::optional(StateNode(state())) : std::nullopt;
}

std::vector<StateNode> FilterNode::result_states() const {
  const auto only = result_state();
  return only ? std::vector{*only} : std::vector<StateNode>{};
}

void FilterNode::set_padding_policy(std::shared_ptr<const Padding> policy) const {
  redefine(*state(), [&](NodeDescription& description) { description.padding = std::move(policy); });
}

void FilterNode::set_attribute(const std::string& name, Attribute value) const {
  redefine(*state(), [&](NodeDescription& description) { description.attributes[name] = std::move(value); });
}

}  // namespace mpsnn
