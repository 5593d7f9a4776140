#include <cfloat>
#include <cmath>

#include "filters/families.h"

namespace mpsnn {
namespace {

constexpr std::string_view comparison_names[] = {"equal",         "not_equal", "less",
                                                 "less_or_equal", "greater",   "greater_or_equal"};

/// One operand's scale, and its strides down, across and through the channels: 1, or 0 to repeat index 0.
struct Operand {
  float scale;
  std::array<int64_t, 3> strides;

  Operand(Setup& setup, const std::string& side)
      : scale(setup.real(side + "_scale", 1)),
        strides{setup.integer(side + "_stride_in_pixels_y", 1, 0, 1),
                setup.integer(side + "_stride_in_pixels_x", 1, 0, 1),
                setup.integer(side + "_stride_in_feature_channels", 1, 0, 1)} {}

  Value strided(Value x) const {
    const int rank = x.shape().rank();
    for (int axis = std::max(-3, -rank); axis < 0; ++axis) {
      if (strides[axis + 3] == 0) x = slice(x, rank + axis, 0, 1);
    }
    return x;
  }
};

/// `clamp((primary_scale * x) function (secondary_scale * y) + bias, minimum_value, maximum_value)`.
struct Arithmetic {
  Function function;
  Operand primary, secondary;
  float bias, least, most;

  Arithmetic(Setup& setup, Function function)
      : function(function),
        primary(setup, "primary"),
        secondary(setup, "secondary"),
        bias(setup.real("bias", 0)),
        least(setup.real("minimum_value", -FLT_MAX)),
        most(setup.real("maximum_value", FLT_MAX)) {
    if (least > most) fail("minimum_value must not exceed maximum_value, got ", least, " and ", most);
    // MPS's defaults mean no limit. Clamping to them would hide an overflow.
    if (least <= -FLT_MAX) least = -INFINITY;
    if (most >= FLT_MAX) most = INFINITY;
  }

  Value operator()(Value x, Value y) const {
    x = primary.strided(x);
    y = secondary.strided(y);
    const bool compares = function >= Function::equal && function <= Function::greater_or_equal;
    return clamp(compares ? map({function}, x, y) : map({function}, x * primary.scale, y * secondary.scale) + bias,
                 least, most);
  }
};

/// The size of one axis of the result, as far as it is known.
std::optional<int64_t> merged(const char* axis, std::optional<int64_t> first, std::optional<int64_t> second) {
  if (first > 1 && second > 1 && first != second) {
    fail("the sources' ", axis, " must be equal or 1, got ", *first, " and ", *second);
  }
  return first > 1 || second == 1 ? first : second > 1 ? second : std::nullopt;
}

Filter arithmetic(Setup& setup, Function function) {
  setup.expect_sources(2);
  const Arithmetic formula(setup, function);
  const auto known = [&](size_t index, const Operand& operand) {
    const KnownShape shape = setup.known(index);
    return KnownShape{operand.strides[0] ? shape.height : 1, operand.strides[1] ? shape.width : 1,
                      operand.strides[2] ? shape.channels : 1};
  };
  const KnownShape first = known(0, formula.primary), second = known(1, formula.secondary);
  const auto is_constant = [&](size_t index) { return setup.source(index).description.kind == constant_kind; };
  const bool has_constant = is_constant(0) || is_constant(1);
  const bool reads_all = formula.primary.strides[2] && formula.secondary.strides[2];
  const auto constant_channels = is_constant(0) ? first.channels : second.channels;
  const bool is_weights = setup.source(0).filter->is_weights && setup.source(1).filter->is_weights;
  return {.resolve = [=](Site& site) { return formula(site.source(0), site.source(1)); },
          .known = {merged("heights", first.height, second.height), merged("widths", first.width, second.width),
                    merged("channel counts", first.channels, second.channels)},
          .operands = 2,
          .source_channels = has_constant && reads_all && constant_channels > 1 ? constant_channels : std::nullopt,
          .keeps_channels = has_constant && reads_all,
          .is_weights = is_weights};
}

Filter comparison(Setup& setup) {
  const int type = setup.choice<int>("comparison_type", comparison_names, 0);
  Filter filter = arithmetic(setup, static_cast<Function>(static_cast<int>(Function::equal) + type));
  filter.derivative = Filter::Derivative::zero;
  return filter;
}

/// Its properties start as the forward filter's, and it differentiates the formula at its own values.
Filter arithmetic_gradient(Setup& setup, Function function) {
  const NodeState& forward = forward_of(setup);
  for (const auto& [key, value] : forward.description.attributes) {
    if (!setup.has(key)) setup.set(key, value);
  }
  const Arithmetic formula(setup, function);
  const auto index = static_cast<size_t>(setup.integer("source_index", 0, 0, 1));
  return {.resolve =
              [=](Site& site) {
                const Value operands[] = {alias(site.forward(1).sources[0]), alias(site.forward(1).sources[1])};
                return backpropagate(formula(operands[0], operands[1]), site.source(0), {&operands[index], 1})[0];
              },
          .known = forward.description.sources[index].state()->filter->known,
          .derivative = Filter::Derivative::none};
}

}  // namespace

void add_arithmetic_kinds(Kinds& kinds) {
  using enum Function;
  const std::pair<std::string, Function> functions[] = {
      {"Addition", add},    {"Subtraction", subtract}, {"Multiplication", multiply},
      {"Division", divide}, {"Minimum", minimum},      {"Maximum", maximum}};
  for (const auto& entry : functions) {
    const Function function = entry.second;
    kinds[entry.first] = [=](Setup& setup) { return arithmetic(setup, function); };
    kinds[entry.first + "Gradient"] = [=](Setup& setup) { return arithmetic_gradient(setup, function); };
  }
  kinds["Comparison"] = comparison;
}

}  // namespace mpsnn
