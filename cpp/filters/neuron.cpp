#include <cmath>
#include <numbers>

#include "filters/families.h"

namespace mpsnn {
namespace {

struct NeuronKind {
  const char* name;
  Function function;
  /// The defaults of the constants that it has: a, then b, then c.
  std::vector<double> defaults = {};
};

Filter neuron(Setup& setup, const NeuronKind& kind) {
  Formula formula{kind.function};
  float* const constants[] = {&formula.a, &formula.b, &formula.c};
  for (size_t index = 0; index < kind.defaults.size(); ++index) {
    *constants[index] = setup.real(std::string(1, static_cast<char>('a' + index)), kind.defaults[index]);
  }
  const bool has_base = kind.function == Function::exponential || kind.function == Function::logarithm;
  if (has_base && (formula.c <= 0 || (kind.function == Function::logarithm && formula.c == 1))) {
    fail("c must be a positive base", kind.function == Function::logarithm ? " other than 1" : "", ", got ", formula.c);
  }
  Filter filter = pointwise_filter(setup, [=](Site& site) { return map(formula, site.source()); });
  filter.gradient_kind = "NeuronGradient";
  return filter;
}

/// The channel count of an array whose last axis holds the channels.
int64_t channels_of(Value x) { return x.shape().rank() > 0 ? x.shape()[-1] : 1; }

Filter parametric_relu(Setup& setup) {
  Filter filter = pointwise_filter(setup, [](Site& site) {
    return map({Function::prelu}, site.source(), site.parameter("a", {channels_of(site.source())}));
  });
  if (!setup.parameter("a")) fail("needs a, one slope for each channel");
  setup.per_channel("a", {}, filter.known.channels);
  filter.gradient_kind = "NeuronGradient";
  filter.source_channels = filter.known.channels;
  filter.parameters = {"a"};
  return filter;
}

Filter softmax(Setup& setup, bool logarithm) {
  return pointwise_filter(setup, [=](Site& site) {
    axis_in(site.source().shape(), -1);
    return add_step(Softmax{logarithm}, {site.source()});
  });
}

Filter dropout(Setup& setup) {
  const float keep = setup.real("keep_probability", 0.5);
  if (!(keep > 0 && keep < 1)) fail("keep_probability must lie between 0 and 1, got ", keep);
  if (!setup.has("seed")) setup.set("seed", draw_seed() >> 16);
  const auto seed = static_cast<uint64_t>(setup.integer("seed", {}, 0));
  if (!setup.has("mask_stride")) setup.set("mask_stride", Attribute::List(3, 1));
  const Shape strides = setup.integers("mask_stride", 0);
  if (strides.rank() != 3 || std::ranges::max(strides) > 1) {
    fail("mask_stride is 0 or 1 for each of height, width and channels, got ", strides);
  }
  return pointwise_filter(setup, [=](Site& site) {
    const Value x = site.source();
    if (!site.is_training()) return x;
    Shape mask = x.shape();
    for (int axis = std::max(-3, 1 - mask.rank()); axis < 0; ++axis) mask[axis] = strides[axis] ? mask[axis] : 1;
    return where(compare(add_step(Random{mask, seed}, {site.counter()}), Function::less, keep), x * (1.0 / keep));
  });
}

}  // namespace

void add_neuron_kinds(Kinds& kinds) {
  using enum Function;
  const NeuronKind neurons[] = {
      {"ReLU", relu, {0}},
      {"Linear", linear, {1, 0}},
      {"Sigmoid", sigmoid},
      {"HardSigmoid", hard_sigmoid, {0.2, 0.5}},
      {"TanH", tanh, {1, 1}},
      {"Absolute", absolute},
      {"SoftPlus", soft_plus, {1, 1}},
      {"SoftSign", soft_sign},
      {"ELU", elu, {1}},
      {"ReLUN", relun, {0, 6}},
      {"Power", power, {1, 0, 1}},
      {"Exponential", exponential, {1, 0, std::numbers::e}},
      {"Logarithm", logarithm, {1, 0, std::numbers::e}},
      {"GeLU", gelu},
      {"SiLU", silu},
      {"HardSwish", hard_swish},
      {"Clamp", clamp, {-INFINITY, INFINITY}},
      {"Erf", erf},
      {"Floor", floor},
  };
  for (const NeuronKind& kind : neurons) {
    kinds[text("Neuron", kind.name)] = [=](Setup& setup) { return neuron(setup, kind); };
  }
  kinds["NeuronPReLU"] = parametric_relu;
  kinds["SoftMax"] = [](Setup& setup) { return softmax(setup, false); };
  kinds["LogSoftMax"] = [](Setup& setup) { return softmax(setup, true); };
  kinds["Dropout"] = dropout;
}

}  // namespace mpsnn
