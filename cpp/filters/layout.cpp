#include "filters/families.h"
#include "filters/size_expression.h"

namespace mpsnn {
namespace {

constexpr std::string_view edge_mode_names[] = {"zero", "clamp", "mirror", "mirror_with_edge", "constant"};
constexpr std::string_view block_order_names[] = {"DCR", "CRD"};

Filter concatenation(Setup& setup) {
  setup.expect_sources(1, SIZE_MAX);
  const int64_t axis = setup.integer("axis", -1, -Shape::max_rank, Shape::max_rank - 1);
  const int64_t alignment = setup.flag("dense", false) ? 1 : 4;
  if (alignment != 1 && axis != -1) fail("only channels are rounded up to 4; another axis needs dense");
  std::optional<int64_t> channels = axis == -1 ? std::optional<int64_t>(0) : std::nullopt;
  for (size_t index = 0; channels && index < setup.source_count(); ++index) {
    const auto own = setup.known(index).channels;
    channels =
        own && *channels <= Shape::max_elements ? std::optional(*channels + round_up(*own, alignment)) : std::nullopt;
  }
  return {.resolve =
              [=](Site& site) {
                return site.builder().add(Concatenation{axis_in(site.source().shape(), axis), alignment},
                                          site.sources());
              },
          .known = {.channels = channels},
          .operands = setup.source_count()};
}

/// One size may be -1, and takes what is left.
Filter reshape_filter(Setup& setup) {
  setup.expect_sources(1, SIZE_MAX);
  const auto sizes = SizeExpression::list(setup.list("shape"), setup.source_count());
  if (sizes.size() > Shape::max_rank) fail("a shape has at most ", Shape::max_rank, " axes, got ", sizes.size());
  const auto known = [&](size_t axis) {
    const auto size = sizes.size() == 4 ? sizes[axis].constant() : std::nullopt;
    return size > 0 && size <= Shape::max_elements ? size : std::nullopt;
  };
  const auto resolve = [=](Site& site) {
    const Shape source = site.source().shape();
    Shape shape;
    for (const SizeExpression& size : sizes) shape.push_back(size(site.sources()));
    const auto open = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
    if (open < shape.rank()) {
      // An empty batch says nothing about the open size, so one image stands in for it.
      const bool is_empty_batch = open > 0 && shape[0] == 0 && source.rank() > 0 && source[0] == 0;
      const int64_t rest = (is_empty_batch ? shape.with(0, 1) : shape).with(open, 1).elements();
      const int64_t total = (is_empty_batch ? source.with(0, 1) : source).elements();
      if (rest == 0 || total % rest != 0) fail("cannot reshape ", source, " to ", shape);
      shape[open] = total / rest;
    }
    return reshape(site.source(), shape);
  };
  return {.resolve = resolve, .known = {known(1), known(2), known(3)}};
}

Filter transpose_filter(Setup& setup) {
  setup.expect_sources(1);
  const Shape order = setup.integers("order", 0);
  for (int axis = 0; axis < order.rank(); ++axis) {
    if (std::ranges::count(order, axis) != 1) fail("order must name each axis once, got ", order);
  }
  return {.resolve = [=](Site& site) {
    const Shape shape = site.source().shape();
    if (shape.rank() != order.rank()) fail("the order ", order, " does not fit the shape ", shape);
    return transpose(site.source(), order);
  }};
}

/// Bounds mean what they do in Python.
Filter slice_filter(Setup& setup) {
  setup.expect_sources(1, SIZE_MAX);
  const Shape axes = setup.integers("axes", -Shape::max_rank), steps = setup.integers("steps");
  const auto starts = SizeExpression::list(setup.list("starts"), setup.source_count());
  const auto stops = SizeExpression::list(setup.list("stops"), setup.source_count());
  if (std::ssize(starts) != axes.rank() || std::ssize(stops) != axes.rank() || steps.rank() != axes.rank()) {
    fail("needs a start, a stop and a step for each of the axes ", axes);
  }
  if (std::ranges::count(steps, 0)) fail("a step cannot be zero, got ", steps);
  return {.resolve = [=](Site& site) {
    View view = View::of(site.source().shape());
    for (int index = 0; index < axes.rank(); ++index) {
      const int axis = axis_in(view.shape, axes[index]);
      const int64_t size = view.shape[axis], step = steps[index], backwards = step < 0;
      const auto bound = [&](const SizeExpression& expression) {
        const int64_t position = expression(site.sources());
        return std::clamp(position < 0 ? position + size : position, -backwards, size - backwards);
      };
      const int64_t start = bound(starts[index]), stop = bound(stops[index]);
      const int64_t count = ceil_divide(backwards ? start - stop : stop - start, std::abs(step));
      if (count < 1 && size > 0) fail("the slice of axis ", axis, " holds nothing of the shape ", view.shape);
      view = view.sliced(axis, start, count, step);
    }
    return gather(site.source(), view);
  }};
}

/// The borders belong to the last axes: (height, width, channels) for MPS's three.
Filter pad_filter(Setup& setup) {
  setup.expect_sources(1, SIZE_MAX);
  const auto before = SizeExpression::list(setup.list("before"), setup.source_count());
  const auto after = SizeExpression::list(setup.list("after"), setup.source_count());
  if (before.size() != after.size()) fail("before has ", before.size(), " sizes, but after has ", after.size());
  const auto mode = setup.choice<EdgeMode>("edge_mode", edge_mode_names, EdgeMode::zero);
  const float fill = setup.real("fill_value", 0);
  if (fill != 0 && mode != EdgeMode::constant) fail("fill_value needs the edge mode constant");
  const bool keeps_channels = !before.empty() && before.back().constant() == 0 && after.back().constant() == 0;

  const auto resolve = [=](Site& site) {
    const int rank = site.source().shape().rank(), given = static_cast<int>(before.size());
    if (given > rank) fail("has borders for ", given, " axes, but the source has the shape ", site.source().shape());
    const auto border = [&](const std::vector<SizeExpression>& sizes) {
      Shape shape = Shape::filled(rank - given, 0);
      for (const SizeExpression& size : sizes) {
        shape.push_back(size(site.sources()));
        if (shape[-1] < -max_extent || shape[-1] > max_extent)
          fail("a border is at most ", max_extent, " wide, got ", shape[-1]);
      }
      return shape;
    };
    return pad(site.source(), {border(before), border(after), mode, fill});
  };
  return {.resolve = resolve,
          .known = {.channels = keeps_channels ? setup.known(0).channels : std::nullopt},
          .keeps_channels = keeps_channels};
}

/// In DCR order a block's position varies slowest along the channels, as in TensorFlow and in MPS's sub-pixel
/// convolution. In CRD order it varies fastest, as in PyTorch's pixel shuffle.
Filter block_filter(Setup& setup, bool to_depth) {
  setup.expect_sources(1);
  const int64_t block = setup.integer("block", {}, 1, 1 << 12), area = block * block;
  const bool position_first = setup.choice<int>("mode", block_order_names, 0) == 0;
  auto channels = setup.known(0).channels;
  if (channels) channels = to_depth ? Shape{*channels, area}.elements() : *channels / area;
  const auto resolve = [=](Site& site) {
    return to_depth ? space_to_depth(site.image(), block, position_first)
                    : depth_to_space(site.image(), block, position_first);
  };
  return {.resolve = resolve, .known = {.channels = channels > 0 ? channels : std::nullopt}};
}

}  // namespace

void add_layout_kinds(Kinds& kinds) {
  kinds["Concatenation"] = concatenation;
  kinds["Reshape"] = reshape_filter;
  kinds["Transpose"] = transpose_filter;
  kinds["Slice"] = slice_filter;
  kinds["Pad"] = pad_filter;
  kinds["SpaceToDepth"] = [](Setup& setup) { return block_filter(setup, true); };
  kinds["DepthToSpace"] = [](Setup& setup) { return block_filter(setup, false); };
}

}  // namespace mpsnn
