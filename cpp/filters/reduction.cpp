#include "filters/families.h"

namespace mpsnn {
namespace {

enum class Operation { min, max, mean, sum, argument_min, argument_max };
constexpr std::string_view operation_names[] = {"min", "max", "mean", "sum", "argument_min", "argument_max"};

bool finds_index(Operation operation) { return operation >= Operation::argument_min; }

Value apply(Operation operation, Value x, const Shape& axis_list) {
  Axes axes = 0;
  for (const int64_t axis : axis_list) axes |= 1u << axis_in(x.shape(), axis);
  if (operation == Operation::mean) return mean(x, axes);
  if (operation == Operation::sum) return sum(x, axes);
  const Combine extreme =
      operation == Operation::min || operation == Operation::argument_min ? Combine::min : Combine::max;
  if (!finds_index(operation)) return reduce(extreme, x, axes);
  const int axis = axis_in(x.shape(), axis_list[0]);
  if (x.shape()[axis] > max_extent) fail("float32 cannot hold each index of an axis of ", x.shape()[axis]);
  return add_step(ArgumentOf{extreme, axis}, {x});
}

Filter reduction_filter(Operation operation, KnownShape known, std::function<Value(Site&)> resolve) {
  return {.resolve = std::move(resolve),
          .known = known,
          .derivative = finds_index(operation) ? Filter::Derivative::zero : Filter::Derivative::defined,
          .full_precision = finds_index(operation)};
}

/// Any axes of an array of any rank. They stay, with size 1.
Filter general_reduction(Setup& setup) {
  setup.expect_sources(1);
  const auto operation = setup.choice<Operation>("operation", operation_names);
  const Shape axes = setup.integers("axes", -Shape::max_rank);
  if (finds_index(operation) && axes.rank() != 1) fail("an index lies along one axis, got ", axes);
  return reduction_filter(operation, {}, [=](Site& site) { return apply(operation, site.source(), axes); });
}

/// MPS's reductions, each over fixed axes of an image.
Filter image_reduction(Setup& setup, Operation operation, const Shape& axes) {
  setup.expect_sources(1);
  const bool over_channels = axes[0] == 3;
  const float weight = over_channels && operation == Operation::sum ? setup.real("weight", 1) : 1;
  const auto rect = setup.has("clip_rect_source") ? std::optional(setup.integers("clip_rect_source", 0)) : std::nullopt;
  if (rect && rect->rank() != 4) fail("clip_rect_source is (top, left, height, width), got ", *rect);

  KnownShape known = rect ? KnownShape{.channels = setup.known(0).channels} : setup.known(0);
  for (const int64_t axis : axes) (axis == 1 ? known.height : axis == 2 ? known.width : known.channels) = 1;
  Filter filter = reduction_filter(operation, known, [=](Site& site) {
    Value x = site.image();
    for (int axis = 1; rect && axis <= 2; ++axis) {
      const int64_t start = (*rect)[axis - 1], count = std::min((*rect)[axis + 1], x.shape()[axis] - start);
      if (count < 1) fail("clip_rect_source ", *rect, " holds no pixel of a source shaped ", site.image().shape());
      x = slice(x, axis, start, count);
    }
    return apply(operation, x, axes) * weight;
  });
  filter.keeps_channels = !over_channels;
  return filter;
}

Filter gram_matrix(Setup& setup) {
  setup.expect_sources(1);
  const float alpha = setup.real("alpha", 1);
  const auto channels = setup.known(0).channels;
  return {.resolve = [=](Site& site) { return add_step(GramMatrix{}, {site.image()}) * alpha; },
          .known = {1, channels, channels}};
}

}  // namespace

void add_reduction_kinds(Kinds& kinds) {
  const auto add = [&](const std::string& name, Operation operation, const Shape& axes) {
    kinds["Reduction" + name] = [=](Setup& setup) { return image_reduction(setup, operation, axes); };
  };
  // Reducing each row leaves a width of 1.
  for (const auto& [name, axis] : {std::pair{"Row", 2}, {"Column", 1}, {"FeatureChannels", 3}}) {
    add(text(name, "Min"), Operation::min, {axis});
    add(text(name, "Max"), Operation::max, {axis});
    add(text(name, "Mean"), Operation::mean, {axis});
    add(text(name, "Sum"), Operation::sum, {axis});
  }
  add("FeatureChannelsArgumentMin", Operation::argument_min, {3});
  add("FeatureChannelsArgumentMax", Operation::argument_max, {3});
  add("SpatialMean", Operation::mean, {1, 2});
  kinds["Reduction"] = general_reduction;
  kinds["GramMatrixCalculation"] = gram_matrix;
}

}  // namespace mpsnn
