#include "graph/resolver.h"

#include <cmath>

#include "core/text.h"

namespace mpsnn {
namespace {

constexpr const char* expected_axes[] = {"(N, H, W, C)", "(N, C, H, W)", "(N, H, W)"};

void check_size(const char* what, std::optional<int64_t> declared, int64_t size, const Shape& given) {
  if (declared && *declared != size) fail("expected ", what, *declared, ", got ", size, " in the shape ", given);
}

void check_plain(const Shape& declared, const Shape& given) {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  if (!std::ranges::equal(declared, given, fits)) {
    fail("expected the shape ", declared, ", where -1 is any size, got ", given);
  }
}

bool is_single_image(const SourceOptions& declared, const Shape& given) {
  if (declared.layout == Layout::nhw) return given.rank() == 2;
  return given.rank() == 3 && declared.channels == given[declared.layout == Layout::nchw ? 0 : 2];
}

}  // namespace

void LabelCheck::operator()(const Tensor& labels) const {
  const Tensor on_host = labels.on_host();
  for (const float label : on_host.floats()) {
    const bool is_class = label >= 0 && label < static_cast<float>(classes) && label == std::floor(label);
    if (!is_class && !(ignored && label == static_cast<float>(*ignored))) {
      fail(node_name, ": labels must be class indices from 0 to ", classes - 1, ", got ", label);
    }
  }
}

Resolver::Resolver(const Network& network, std::span<const TensorType> sources, ChannelFormat format, bool training)
    : network_(network), format_(format), training_(training), nodes_(network.nodes.size()) {
  if (sources.size() != network.source_count) {
    std::vector<std::string> names;
    while (names.size() < network.source_count) names.push_back(network.name_of(names.size()));
    fail("expected ", names.size(), " arrays (", join(names), "), got ", sources.size());
  }
  for (size_t index = 0; index < nodes_.size(); ++index) {
    ResolvedNode& resolved = nodes_[index];
    blaming([&] { return network.name_of(index); },
            [&] {
              if (index >= sources.size()) return resolve_filter(index);
              resolved.differentiable = read_source(index, sources[index]);
            });
    resolved.result =
        network.nodes[index].stop_gradient ? stop_gradient(resolved.differentiable) : resolved.differentiable;
  }
  builder.nodes.clear();
}

Value Resolver::read_source(size_t index, const TensorType& type) {
  const Network::Node& node = network_.nodes[index];
  const SourceOptions& declared = node.declared;
  const Shape& given = type.shape;
  const bool is_unorm = type.format == ChannelFormat::unorm8 || type.format == ChannelFormat::unorm16;
  if (is_unorm && (node.format == ChannelFormat::unorm8 || node.format == ChannelFormat::unorm16) &&
      node.format != type.format) {
    fail("expected the format ", name(*node.format), ", got ", name(type.format));
  }
  Value x = sources_.emplace_back(builder.input(given, type.format));
  if (declared.shape) check_plain(*declared.shape, given);
  if (declared.layout == Layout::plain || declared.layout == Layout::labels) return x;

  Shape shape = given;
  if (is_single_image(declared, given)) {
    shape = {1};
    for (const int64_t size : given) shape.push_back(size);
    is_single_image_ |= index == 0;
  }
  if (declared.layout == Layout::nhw && shape.rank() == 3) shape.push_back(1);
  if (shape.rank() != 4) {
    const char* axes = expected_axes[static_cast<int>(declared.layout)];
    if (given.rank() != 3) fail("expected an array shaped ", axes, ", got ", given);
    if (declared.channels)
      fail("expected ", axes, ", or one image with ", *declared.channels, " channels, got ", given);
    fail("expected ", axes, ", got ", given,
         "; declare channels= to pass one image, or layout=\"NHW\" for grey images");
  }
  x = reshape(x, shape);
  if (declared.layout == Layout::nchw) x = transpose(x, {0, 2, 3, 1});

  // A count that only weights fix is checked by their node, which can say more.
  const KnownShape& known = node.filter->known;
  check_size("the height ", known.height, x.shape()[1], given);
  check_size("the width ", known.width, x.shape()[2], given);
  check_size("the channel count ", known.channels, x.shape()[3], given);
  if (x.shape().with(0, 1).elements() == 0) fail("an image needs at least one pixel and one channel, got ", given);
  return x;
}

ChannelFormat Resolver::format_of(const Network::Node& node) const {
  if (node.format) return *node.format;
  if (node.filter->full_precision) return ChannelFormat::float32;
  const Network::Node& first = network_.nodes[node.sources[0]];
  const bool is_computed = !first.is_source() && first.description.kind != constant_kind;
  return is_computed ? nodes_[node.sources[0]].result.format() : format_;
}

void Resolver::resolve_filter(size_t index) {
  const Network::Node& node = network_.nodes[index];
  ResolvedNode& resolved = nodes_[index];
  builder.nodes = {index - network_.source_count};
  for (const size_t source : node.sources) resolved.sources.push_back(alias(nodes_[source].result));

  Site site(*this, index);
  const Value whole_source = node.sources.empty() ? Value{} : resolved.sources[0];
  const auto& policy = node.description.padding;
  if (policy && node.filter->geometry == Filter::Geometry::pointwise) {
    resolved.sources[0] = site.place({.source_channels = node.filter->source_channels}).source;
  }
  const Value result = node.filter->resolve(site);
  if (whole_source) resolved.sources[0] = whole_source;
  if (policy && node.filter->geometry == Filter::Geometry::own) {
    confirm_unpadded(resolved.sources, result, *policy, site.format_);
  }
  resolved.differentiable = builder.stored_as(result, site.format_);
}

Value Resolver::result(size_t index) {
  Value x = nodes_[index].result;
  const Network::Node& node = network_.nodes[index];
  ChannelFormat format = node.is_source() ? format_ : x.format();
  // NumPy has no bfloat16, and float32 holds it exactly.
  if (format == ChannelFormat::bfloat16) format = ChannelFormat::float32;
  const Layout layout = sources_.empty() ? Layout::nhwc : network_.nodes[0].declared.layout;
  if (x.shape().rank() == 4 && !node.filter->is_weights) {
    if (layout == Layout::nchw) x = transpose(x, {0, 3, 1, 2});
    const Shape shape = x.shape();
    const bool drops_batch = is_single_image_ && shape[0] == 1, drops_channel = layout == Layout::nhw && shape[3] == 1;
    x = reshape(x, Shape(shape.begin() + drops_batch, shape.end() - drops_channel));
  }
  return builder.stored_as(x, format);
}

Value Resolver::parameter(const Parameter& parameter) {
  const auto [entry, is_new] = parameter_values_.try_emplace(parameter.state());
  if (is_new) parameters_.emplace_back(parameter, entry->second = builder.input(parameter.shape()));
  return entry->second;
}

Recipe Resolver::finish(Values outputs, std::span<const Parameter> variables, Values extra_inputs) {
  Recipe recipe;
  std::vector<ValueId> inputs;
  for (const Value source : sources_) inputs.push_back(source.id);
  for (const Parameter& variable : variables) inputs.push_back(parameter(variable).id);
  for (const Value input : extra_inputs) inputs.push_back(input.id);
  if (counter_) inputs.push_back(counter_.id);

  for (const Parameter& variable : variables) parameter_values_.erase(variable.state());
  for (const auto& [parameter, value] : parameters_) {
    if (!parameter_values_.contains(parameter.state())) continue;
    recipe.constants.push_back(parameter);
    recipe.constant_values.push_back(value.id);
  }
  recipe.program = builder.finish(outputs);
  recipe.program.inputs = std::move(inputs);
  recipe.program.node_names = network_.filter_names;
  recipe.variables.assign(variables.begin(), variables.end());
  recipe.label_checks = std::move(label_checks_);
  recipe.uses_counter = static_cast<bool>(counter_);
  return recipe;
}

}  // namespace mpsnn
