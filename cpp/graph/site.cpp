#include "core/text.h"
#include "graph/resolver.h"

namespace mpsnn {

Site::Site(Resolver& resolver, size_t index)
    : resolver_(resolver),
      index_(index),
      node_(resolver.network_.nodes[index]),
      resolved_(resolver.nodes_[index]),
      format_(resolver.format_of(node_)) {}

Value Site::image(size_t index) const {
  const Shape shape = source(index).shape();
  if (shape.rank() != 4)
    fail("expected images shaped (N, H, W, C), but ", source_name(index), " has the shape ", shape);
  return source(index);
}

std::string Site::source_name(size_t index) const { return resolver_.network_.name_of(node_.sources[index]); }

const ResolvedNode& Site::forward(size_t index) const { return resolver_.nodes_[node_.sources[index]]; }

std::optional<Shape> Site::parameter_shape(const std::string& name) const {
  const Parameter& parameter = node_.description.parameters.at(name);
  return parameter.has_value() ? std::optional(parameter.shape()) : std::nullopt;
}

Value Site::parameter(const std::string& name, const Shape& shape) {
  const Parameter& parameter = node_.description.parameters.at(name);
  initialize(parameter, shape);
  if (parameter.shape() != shape) {
    fail(name, " has the shape ", parameter.shape(), ", but ", source_name(), ", shaped ", source().shape(), ", needs ",
         shape);
  }
  const auto [entry, is_new] = resolved_.parameters.try_emplace(name);
  if (is_new) entry->second = alias(resolver_.parameter(parameter));
  return entry->second;
}

void Site::track(const std::string& name, Value observed, double momentum) {
  const Parameter& statistic = node_.description.parameters.at(name);
  // Nodes that share a statistic move it one after the other.
  auto& updates = resolver_.updates;
  auto entry = std::ranges::find(updates, statistic, &std::pair<Parameter, Value>::first);
  if (entry == updates.end()) entry = updates.emplace(entry, statistic, resolver_.parameter(statistic));
  entry->second = entry->second * (1 - momentum) + observed * momentum;
}

Value Site::counter() const {
  if (!resolver_.counter_) resolver_.counter_ = builder().input({2});
  return resolver_.counter_;
}

Placement Site::place(const WindowRequest& request) {
  const Placement placement = place_windows(image(), request, *node_.padding_policy(), format_);
  resolved_.window = placement.original;
  format_ = placement.format.value_or(format_);
  return placement;
}

Value Site::per_pixel_or_element(size_t index, Value predictions) const {
  const Network& network = resolver_.network_;
  const Shape wanted = predictions.shape(), given = source(index).shape();
  const bool is_one_pixel = wanted[1] * wanted[2] == 1;
  const Shape pixels = is_one_pixel && given.rank() != 3 ? Shape{wanted[0]} : Shape{wanted[0], wanted[1], wanted[2]};
  if (given == pixels) return reshape(source(index), wanted.with(3, 1));
  if (is_one_pixel && given == Shape{wanted[0], wanted[3]}) return reshape(source(index), wanted);

  // Labels have no layout of their own: they come like the graph's results.
  const bool is_nchw = given.rank() == 4 && is_label_source(index) && network.nodes[0].declared.layout == Layout::nchw;
  const Value values = is_nchw ? transpose(source(index), {0, 2, 3, 1}) : source(index);
  if (values.shape() != wanted) {
    fail("for predictions shaped ", wanted, " as (N, H, W, C), ", source_name(index), " must be shaped like them or ",
         pixels, ", got ", given);
  }
  return values;
}

Site::Labels Site::labels(size_t index, Value predictions, std::optional<int64_t> ignored) {
  const Value values = per_pixel_or_element(index, predictions);
  if (values.shape() == predictions.shape()) return {values, false};
  if (!is_label_source(index) || values.format() != ChannelFormat::float32) {
    fail("class indices must come as integers or float32, in a source with the layout \"labels\"");
  }
  resolver_.label_checks_.push_back(
      {node_.sources[index], predictions.shape()[3], ignored, resolver_.network_.name_of(index_)});
  return {values, true};
}

bool Site::is_label_source(size_t index) const {
  const Network::Node& origin = resolver_.network_.nodes[node_.sources[index]];
  return origin.is_source() && origin.declared.layout == Layout::labels;
}

}  // namespace mpsnn
