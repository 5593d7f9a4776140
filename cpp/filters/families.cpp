#include "filters/families.h"

namespace mpsnn {
namespace {

Filter source(Setup& setup) {
  setup.expect_sources(0);
  const SourceOptions options = read_source_options(setup);
  return {.resolve = {}, .known = {options.height, options.width, options.channels}, .operands = 0};
}

/// An array that broadcasts against NHWC images.
Filter constant(Setup& setup) {
  setup.expect_sources(0);
  const auto value = setup.parameter("value");
  if (!value) fail("needs a value");
  const Shape shape = value->shape();
  const auto size = [&](int axis) { return shape.rank() >= -axis ? shape[axis] : 1; };
  return {.resolve = [=](Site& site) { return site.parameter("value", shape); },
          .known = {size(-3), size(-2), size(-1)},
          .operands = 0,
          .full_precision = true,
          .parameters = {"value"},
          .trained = 1};
}

}  // namespace

const Kinds& kinds() {
  static const Kinds all = [] {
    Kinds kinds{{std::string(source_kind), source}, {std::string(constant_kind), constant}};
    for (const auto add :
         {add_arithmetic_kinds, add_convolution_kinds, add_gradient_kinds, add_layout_kinds, add_loss_kinds,
          add_neuron_kinds, add_normalization_kinds, add_pooling_kinds, add_reduction_kinds, add_resize_kinds}) {
      add(kinds);
    }
    return kinds;
  }();
  return all;
}

Filter pointwise_filter(Setup& setup, std::function<Value(Site&)> resolve) {
  setup.expect_sources(1);
  return {.resolve = std::move(resolve),
          .known = setup.known(0),
          .geometry = Filter::Geometry::pointwise,
          .keeps_channels = true};
}

int axis_in(const Shape& shape, int64_t axis) {
  if (axis < -shape.rank() || axis >= shape.rank()) fail("there is no axis ", axis, " in the shape ", shape);
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

}  // namespace mpsnn
