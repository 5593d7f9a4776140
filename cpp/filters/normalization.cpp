#include <cfloat>

#include "filters/families.h"

namespace mpsnn {
namespace {

using Statistics = Normalization::Statistics;

enum class CalculateStatistics { automatic, always, never };
constexpr std::string_view calculate_names[] = {"automatic", "always", "never"};

/// A filter with one gamma and one beta for each channel, and with `running`, one mean and one variance.
Filter affine_filter(Setup& setup, bool running, std::function<Value(Site&)> resolve) {
  Filter filter = pointwise_filter(setup, std::move(resolve));
  filter.parameters = {"gamma", "beta"};
  filter.trained = 2;
  if (running) filter.parameters.insert(filter.parameters.end(), {"mean", "variance"});
  // Any that was given can fix the channel count for the fresh ones.
  for (const std::string& name : filter.parameters) setup.per_channel(name, {}, filter.known.channels);
  for (const std::string& name : filter.parameters) {
    setup.per_channel(name, name == "gamma" || name == "variance" ? 1 : 0, filter.known.channels);
  }
  filter.source_channels = filter.known.channels;
  return filter;
}

std::vector<Value> with_parameters(Site& site, Value x, std::initializer_list<const char*> names) {
  std::vector<Value> operands{x};
  for (const char* name : names) operands.push_back(site.parameter(name, {x.shape()[axis_in(x.shape(), -1)]}));
  return operands;
}

float read_epsilon(Setup& setup) { return static_cast<float>(setup.number_in("epsilon", 1e-5, 0, FLT_MAX)); }

Filter batch_normalization(Setup& setup) {
  const float epsilon = read_epsilon(setup);
  const double momentum = setup.number_in("momentum", 0.1, 0, 1);
  const auto calculate =
      setup.choice<CalculateStatistics>("calculate_statistics", calculate_names, CalculateStatistics::automatic);
  return affine_filter(setup, true, [=](Site& site) {
    const Value x = site.source();
    const std::vector<Value> operands = with_parameters(site, x, {"gamma", "beta", "mean", "variance"});
    const bool learns = site.is_training() && site.is_trainable();
    if (calculate == CalculateStatistics::never || (calculate == CalculateStatistics::automatic && !learns)) {
      return site.builder().add(Normalization{Statistics::stored, epsilon}, operands);
    }
    const auto count = static_cast<double>(x.shape().with(-1, 1).elements());
    // One value has no variance: the result would be beta whatever the source, and the running variance would decay.
    if (count == 1 && calculate == CalculateStatistics::automatic) {
      return site.builder().add(Normalization{Statistics::stored, epsilon}, operands);
    }
    if (learns && count > 1) {
      const auto [mean, variance] = batch_statistics(x);
      site.track("mean", mean, momentum);
      site.track("variance", variance * (count / (count - 1)), momentum);
    }
    return site.builder().add(Normalization{Statistics::batch, epsilon}, std::span(operands).first(3));
  });
}

/// Without `groups`, each channel is its own group.
Filter group_normalization(Setup& setup, std::optional<int64_t> groups) {
  const float epsilon = read_epsilon(setup);
  const auto check = [=](int64_t channels) {
    if (channels % groups.value_or(1) != 0) fail(*groups, " groups do not divide ", channels, " channels");
  };
  Filter filter = affine_filter(setup, false, [=](Site& site) {
    const int64_t channels = site.image().shape()[3];
    check(channels);
    return site.builder().add(Normalization{Statistics::group, epsilon, groups.value_or(channels)},
                              with_parameters(site, site.image(), {"gamma", "beta"}));
  });
  check(filter.known.channels.value_or(0));
  return filter;
}

Filter layer_normalization(Setup& setup) {
  const Normalization op{Statistics::pixel, read_epsilon(setup)};
  return affine_filter(setup, false, [=](Site& site) {
    return site.builder().add(op, with_parameters(site, site.source(), {"gamma", "beta"}));
  });
}

Filter window_normalization(Setup& setup, WindowNormalization::Type type) {
  const bool is_contrast = type == WindowNormalization::Type::local_contrast;
  // Apart from local contrast, the defaults are those of ONNX's and PyTorch's local response normalization.
  WindowNormalization op{type, setup.integer("kernel", 5, 1, max_extent), setup.real("alpha", is_contrast ? 1 : 1e-4),
                         setup.real("beta", is_contrast ? 0.5 : 0.75), setup.real("delta", is_contrast ? 0x1p-10 : 1)};
  if (is_contrast) {
    op.p0 = setup.real("p0", 1);
    op.pm = setup.real("pm", 0);
    op.ps = setup.real("ps", 1);
  }
  Filter filter = pointwise_filter(setup, [=](Site& site) { return add_step(op, {site.image()}); });
  // Cropping the source first would change what the windows see.
  if (type != WindowNormalization::Type::cross_channel) filter.geometry = Filter::Geometry::own;
  return filter;
}

}  // namespace

void add_normalization_kinds(Kinds& kinds) {
  using enum WindowNormalization::Type;
  kinds["BatchNormalization"] = batch_normalization;
  kinds["InstanceNormalization"] = [](Setup& setup) { return group_normalization(setup, {}); };
  kinds["GroupNormalization"] = [](Setup& setup) { return group_normalization(setup, setup.integer("groups")); };
  kinds["LayerNormalization"] = layer_normalization;
  kinds["SpatialNormalization"] = [](Setup& setup) { return window_normalization(setup, spatial); };
  kinds["LocalContrastNormalization"] = [](Setup& setup) { return window_normalization(setup, local_contrast); };
  kinds["CrossChannelNormalization"] = [](Setup& setup) { return window_normalization(setup, cross_channel); };
}

}  // namespace mpsnn
