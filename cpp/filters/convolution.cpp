#include <cmath>

#include "filters/families.h"
#include "filters/weights.h"

namespace mpsnn {
namespace {

using Kind = WindowRequest::Kind;

enum class Flatten { unspecified, hwc, chw };
constexpr std::string_view flatten_names[] = {"unspecified", "HWC", "CHW"};

/// The "weights" and "bias" of a convolution or a fully connected node. Fresh weights come with a bias of zeros.
struct Learned {
  int64_t channels;
  std::optional<Shape> shape;
  bool has_bias;

  /// `gain` is the variance of fresh weights times their fan-in.
  Learned(Setup& setup, float gain) {
    const bool is_fresh = !setup.parameter("weights");
    if (is_fresh && !setup.has("channels")) fail("needs weights, or channels for fresh ones");
    if (is_fresh) setup.set_parameter("weights", fresh_parameter({.gain = gain, .seed = draw_seed()}));
    if (setup.parameter("weights")->has_value()) shape = setup.parameter("weights")->shape();
    channels = setup.integer("channels", shape ? std::optional((*shape)[0]) : std::nullopt);
    if (shape && (*shape)[0] != channels)
      fail("channels is ", channels, ", but the weights (OHWI) have the shape ", *shape);

    has_bias = setup.flag("use_bias", is_fresh || setup.parameter("bias"));
    std::optional<int64_t> bias_count = channels;
    if (has_bias) setup.per_channel("bias", 0, bias_count);
    if (!has_bias && setup.parameter("bias")) fail("has a bias, but use_bias is false");
  }

  Value convolve(Site& site, Convolution op, Value source, Value weights) const {
    op.has_bias = has_bias;
    return has_bias ? add_step(op, {source, weights, site.parameter("bias", {channels})})
                    : add_step(op, {source, weights});
  }

  Filter filter(std::function<Value(Site&)> resolve) const {
    return {.resolve = std::move(resolve),
            .known = {.channels = channels},
            .geometry = Filter::Geometry::window,
            .parameters = {"weights", "bias"},
            .trained = 2};
  }
};

void check_channels(int64_t expected, int64_t given, const std::string& source_name) {
  if (expected != given) fail("weights expect ", expected, " input channels, but ", source_name, " has ", given);
}

/// The geometry of a convolution's weights and windows.
struct Geometry {
  WindowRequest request;
  int64_t channels;
  /// Unknown in a depthwise convolution until its source's channels are.
  std::optional<int64_t> groups;

  Geometry(Setup& setup, const Learned& learned, Kind kind) : request{kind}, channels(learned.channels) {
    const auto& shape = learned.shape;
    request.size = setup.pair("kernel", shape ? std::optional(Pair((*shape)[1], (*shape)[2])) : std::nullopt);
    if (shape && request.size != Pair((*shape)[1], (*shape)[2])) {
      fail("kernel is ", request.size, ", but the weights (OHWI) have the shape ", *shape);
    }
    request.stride = setup.pair("stride", 1);
    request.dilation = setup.pair("dilation", 1);
    request.result_channels = channels;
    const bool depthwise = kind == Kind::convolution && setup.flag("depthwise", false);
    if (depthwise && shape && (*shape)[3] != 1)
      fail("depthwise weights (OHWI) have one input channel, got the shape ", *shape);
    const auto known = setup.known(0).channels;
    groups = depthwise && !setup.has("groups") ? known : setup.integer("groups", 1);
    if (shape && groups) request.source_channels = Shape{(*shape)[3], *groups}.elements();
    if (groups && channels % *groups != 0) fail(*groups, " groups do not divide ", channels, " output channels");
    if (known) {
      initialize(*setup.parameter("weights"), weights_for(*known, node_name(setup.source(0).description)));
      request.source_channels = known;
    }
  }

  Shape weights_for(int64_t source_channels, const std::string& source_name) const {
    const int64_t count = groups.value_or(source_channels);
    if (request.source_channels) check_channels(*request.source_channels, source_channels, source_name);
    if (source_channels % count != 0 || channels % count != 0) {
      fail(count, " groups do not divide ", source_channels, " input and ", channels, " output channels");
    }
    return {channels, request.size.height, request.size.width, source_channels / count};
  }

  /// The placed source, its weights and the op that joins them.
  std::tuple<Value, Value, Convolution> place(Site& site, const WindowRequest& asked) const {
    const Placement placed = site.place(asked);
    const int64_t source_channels = placed.source.shape()[3];
    return {placed.source, site.parameter("weights", weights_for(source_channels, site.source_name())),
            Convolution{placed.window, groups.value_or(source_channels)}};
  }
};

Filter convolution(Setup& setup) {
  setup.expect_sources(1);
  arrange_convolution_weights(setup, false);
  const Learned learned(setup, 2);
  const Geometry geometry(setup, learned, Kind::convolution);
  const int64_t factor = setup.integer("sub_pixel_scale_factor", 1, 1, 1 << 12);
  if (learned.channels % (factor * factor) != 0) {
    fail("a sub-pixel factor of ", factor, " needs a multiple of ", factor * factor, " channels, got ",
         learned.channels);
  }
  Filter filter = learned.filter([=](Site& site) {
    const auto [source, weights, op] = geometry.place(site, geometry.request);
    const Value result = learned.convolve(site, op, source, weights);
    return factor == 1 ? result : depth_to_space(result, factor, true);
  });
  filter.known.channels = learned.channels / (factor * factor);
  filter.source_channels = geometry.request.source_channels;
  return filter;
}

/// A second source is a convolution, whose change of size this one undoes.
Filter transposed_convolution(Setup& setup) {
  setup.expect_sources(1, 2);
  if (setup.source_count() == 2 && setup.source(1).description.kind != "Convolution") {
    fail("convolution_gradient_state must be a ConvolutionNode's, got that of ",
         node_name(setup.source(1).description));
  }
  arrange_convolution_weights(setup, true);
  const Learned learned(setup, 2);
  Geometry geometry(setup, learned, Kind::transposed_convolution);
  geometry.request.output_padding = setup.pair("output_padding", 0, 0);
  Filter filter = learned.filter([=](Site& site) {
    WindowRequest request = geometry.request;
    if (site.sources().size() == 2) request.undone = site.forward(1).window;
    auto [source, weights, op] = geometry.place(site, request);
    op.transposed = true;
    const Shape shape = weights.shape();
    weights = reshape(gather(weights, adjoint_weights(shape, op.groups)),
                      {shape[3] * op.groups, shape[1], shape[2], shape[0] / op.groups});
    return learned.convolve(site, op, source, weights);
  });
  filter.source_channels = geometry.request.source_channels;
  return filter;
}

/// The source and the weights of a fully connected node, as the operands of a 1x1 convolution.
std::pair<Value, Value> flattened(Site& site, int64_t channels, Flatten flatten) {
  Value x = site.source();
  const Shape given = x.shape();
  const auto known = site.parameter_shape("weights");
  if (given.rank() == 2) {
    x = reshape(x, {given[0], 1, 1, given[1]});
  } else {
    WindowRequest request{Kind::convolution, {site.image().shape()[1], given[2]}};
    if (known && known->rank() == 4) request.source_channels = (*known)[3];
    request.result_channels = channels;
    const Placement placed = site.place(request);
    const Window& window = placed.window;
    if (window.rows.result != 1 || window.columns.result != 1 || window.rows.before != 0 ||
        window.columns.before != 0 || Pair(window.rows.extent(), window.columns.extent()) != request.size) {
      fail("its one window covers the whole source, so its padding policy cannot move it or add others");
    }
    x = placed.source;
  }

  const Shape shape = x.shape();
  const int64_t inputs = shape.with(0, 1).elements();
  if (known && known->rank() == 2) {
    if ((*known)[1] != inputs)
      fail("weights expect ", (*known)[1], " inputs, but ", site.source_name(), ", shaped ", given, ", has ", inputs);
    if (flatten == Flatten::unspecified && shape[3] > 1 && inputs > shape[3]) {
      fail("a matrix of weights over a source shaped ", given, " needs flatten=\"HWC\" (Keras) or \"CHW\" (PyTorch)");
    }
    if (flatten == Flatten::chw) x = transpose(x, {0, 3, 1, 2});
  }
  const Value weights = site.parameter("weights", known && known->rank() == 2 ? *known : shape.with(0, channels));
  return {reshape(x, {shape[0], 1, 1, inputs}), reshape(weights, {channels, 1, 1, inputs})};
}

Filter fully_connected_filter(Setup& setup, const Learned& learned, std::function<Value(Site&)> resolve) {
  Filter filter = learned.filter([=](Site& site) {
    const Value result = resolve(site);
    return site.source().shape().rank() == 2 ? reshape(result, {result.shape()[0], learned.channels}) : result;
  });
  filter.known = {1, 1, learned.channels};
  filter.default_padding = PaddingMethod::size_valid_only;

  const auto [height, width, channels] = setup.known(0);
  if (height && width && channels)
    initialize(*setup.parameter("weights"), {learned.channels, *height, *width, *channels});
  if (!setup.parameter("weights")->has_value()) return filter;
  const Shape shape = setup.parameter("weights")->shape();
  if (shape.rank() == 4 || (height == 1 && width == 1)) filter.source_channels = shape[-1];
  if (channels && filter.source_channels) check_channels(shape[-1], *channels, node_name(setup.source(0).description));
  return filter;
}

Filter fully_connected(Setup& setup) {
  setup.expect_sources(1);
  arrange_fully_connected_weights(setup);
  const Learned learned(setup, 1);
  const auto flatten = setup.choice<Flatten>("flatten", flatten_names, Flatten::unspecified);
  return fully_connected_filter(setup, learned, [=](Site& site) {
    const auto [source, weights] = flattened(site, learned.channels, flatten);
    return learned.convolve(site, {Window::pointwise(1, 1)}, source, weights);
  });
}

/// MPS's binary convolutions. A positive weight is a set bit.
struct Binary {
  enum class Type { binary_weights, xnor, and_ };
  static constexpr std::string_view type_names[] = {"binary_weights", "xnor", "and"};

  Type type;
  float scale;
  bool beta_scaling;

  Binary(Setup& setup, int64_t channels, std::optional<int64_t> source_channels)
      : type(setup.choice<Type>("type", type_names, Type::binary_weights)),
        scale(setup.real("scale_value", 1)),
        beta_scaling(setup.flag("use_beta_scaling", false)) {
    std::optional<int64_t> result_channels = channels;
    setup.per_channel("output_scale", {}, result_channels);
    setup.per_channel("input_bias", {}, source_channels);
    setup.per_channel("input_scale", {}, source_channels);
  }

  Value operator()(Site& site, Value x, Value weights, const Convolution& op, const Learned& learned) const {
    const auto term = [&](const char* name, int64_t count, float fallback) {
      return site.has_parameter(name) ? site.parameter(name, {count}) : scalar(x, fallback);
    };
    const int64_t inputs = x.shape()[3];
    x = (x + term("input_bias", inputs, 0)) * term("input_scale", inputs, 1);
    const auto signs = [](Value bits) { return linear(bits, 2, -1); };
    const Value bits = compare(weights, Function::greater, 0);
    const Value operand = type == Type::binary_weights ? x
                          : type == Type::xnor         ? signs(compare(x, Function::greater_or_equal, 0))
                                                       : compare(x, Function::greater, 0);
    Value result = add_step(op, {operand, type == Type::and_ ? bits : signs(bits)});
    if (beta_scaling) {
      result = result * (add_step(Pooling{Pooling::Type::sum, op.window}, {mean(abs(x), channel_axis)}) /
                         static_cast<double>(op.window.taps()));
    }
    return multiply_add(result, term("output_scale", learned.channels, 1) * scale, term("bias", learned.channels, 0));
  }
};

Filter binary_convolution(Setup& setup, bool fully_connected) {
  setup.expect_sources(1);
  if (!setup.parameter("weights")) fail("needs weights");
  arrange_convolution_weights(setup, false);
  const Learned learned(setup, 1);
  const Geometry geometry(setup, learned, Kind::convolution);
  if (geometry.groups != 1) fail("has one group");
  const Binary binary(setup, learned.channels, geometry.request.source_channels);
  Filter filter = learned.filter([=](Site& site) {
    const auto [source, weights, op] = geometry.place(site, geometry.request);
    if (fully_connected && Pair(op.window.rows.result, op.window.columns.result) != 1) {
      fail("weights shaped ", weights.shape(), " must cover the whole of a source shaped ", source.shape());
    }
    return binary(site, source, weights, op, learned);
  });
  if (fully_connected) filter.default_padding = PaddingMethod::size_valid_only;
  filter.derivative = Filter::Derivative::none;
  filter.source_channels = geometry.request.source_channels;
  filter.parameters.insert(filter.parameters.end(), {"output_scale", "input_bias", "input_scale"});
  filter.trained = 0;
  return filter;
}

}  // namespace

void add_convolution_kinds(Kinds& kinds) {
  kinds["Convolution"] = convolution;
  kinds["ConvolutionTranspose"] = transposed_convolution;
  kinds["FullyConnected"] = fully_connected;
  kinds["BinaryConvolution"] = [](Setup& setup) { return binary_convolution(setup, false); };
  kinds["BinaryFullyConnected"] = [](Setup& setup) { return binary_convolution(setup, true); };
}

}  // namespace mpsnn
