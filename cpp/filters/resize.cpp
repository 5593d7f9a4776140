#include <cmath>

#include "filters/families.h"
#include "filters/size_expression.h"

namespace mpsnn {
namespace {

using Method = Resize::Method;

/// Where result pixels sit in the source, by ONNX's names.
enum class Coordinates {
  half_pixel,
  align_corners,
  asymmetric,
  pytorch_half_pixel,
  half_pixel_symmetric,
  tf_half_pixel_for_nn
};
constexpr std::string_view coordinate_names[] = {"half_pixel",         "align_corners",        "asymmetric",
                                                 "pytorch_half_pixel", "half_pixel_symmetric", "tf_half_pixel_for_nn"};
enum class Rounding { floor, ceil, round_prefer_floor, round_prefer_ceil };
constexpr std::string_view rounding_names[] = {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"};
constexpr std::string_view method_names[] = {"nearest", "bilinear", "lanczos", "cubic"};

Resize::Axis sample_positions(Coordinates coordinates, int64_t source, int64_t result, double scale) {
  const double step = 1 / scale, centred = 0.5 * step - 0.5;
  const auto size = static_cast<double>(source), count = static_cast<double>(result);
  switch (coordinates) {
    case Coordinates::half_pixel: return {result, centred, step};
    case Coordinates::align_corners: return {result, 0, result > 1 ? (size - 1) / (count - 1) : 0};
    case Coordinates::asymmetric: return {result, 0, step};
    case Coordinates::pytorch_half_pixel: return {result, result > 1 ? centred : 0, step};
    case Coordinates::half_pixel_symmetric: return {result, centred + (size - count * step) / 2, step};
    case Coordinates::tf_half_pixel_for_nn: break;
  }
  return {result, 0.5 * step, step};
}

/// What to add to a position so that its floor rounds it this way.
double rounding_shift(Rounding rounding) {
  constexpr double tie = 1e-8;
  constexpr double shifts[] = {0, 1 - tie, 0.5 - tie, 0.5};
  return shifts[static_cast<int>(rounding)];
}

std::array<double, 2> read_two_numbers(Setup& setup, const char* key, double least) {
  const std::vector<double> numbers = setup.numbers(key);
  const auto fits = [&](double number) { return number >= least && number <= max_extent; };
  if (numbers.size() != 2 || !std::ranges::all_of(numbers, fits)) {
    fail(key, " must be (height, width), each from ", least, " to ", max_extent, ", got ", setup.get(key));
  }
  return {numbers[0], numbers[1]};
}

/// `axis_of` is given 0 for rows or 1 for columns, the source's size, and the site.
Filter resize_filter(Setup& setup, Resize op, std::function<Resize::Axis(int, int64_t, Site&)> axis_of) {
  const auto resolve = [=](Site& site) {
    Resize placed = op;
    placed.rows = axis_of(0, site.image().shape()[1], site);
    placed.columns = axis_of(1, site.image().shape()[2], site);
    return add_step(placed, {site.image()});
  };
  return {.resolve = resolve, .known = {.channels = setup.known(0).channels}, .keeps_channels = true};
}

Filter upsampling(Setup& setup, Method method) {
  setup.expect_sources(1);
  const Pair scale = setup.pair("scale");
  const Coordinates coordinates = method == Method::nearest            ? Coordinates::asymmetric
                                  : setup.flag("align_corners", false) ? Coordinates::align_corners
                                                                       : Coordinates::half_pixel;
  return resize_filter(setup, {method, {}, {}}, [=](int axis, int64_t source, Site&) {
    const int64_t factor = axis == 0 ? scale.height : scale.width;
    return sample_positions(coordinates, source, Shape{source, factor}.elements(), static_cast<double>(factor));
  });
}

/// MPS's transform is `result = source * scale + translate`, on pixel edges. Without one the source fills the result.
Filter scale_filter(Setup& setup, Method method) {
  setup.expect_sources(1);
  const Pair size = setup.pair("size");
  const auto scale =
      setup.has("scale") ? std::optional(read_two_numbers(setup, "scale", 1.0 / max_extent)) : std::nullopt;
  const auto translate =
      setup.has("translate") ? read_two_numbers(setup, "translate", -max_extent) : std::array{0.0, 0.0};
  Filter filter = resize_filter(setup, {method, {}, {}}, [=](int axis, int64_t source, Site&) {
    const int64_t result = axis == 0 ? size.height : size.width;
    const double factor = scale ? (*scale)[axis] : static_cast<double>(result) / static_cast<double>(source);
    Resize::Axis placed = sample_positions(Coordinates::half_pixel, source, result, factor);
    placed.start -= translate[axis] / factor;
    return placed;
  });
  filter.known.height = size.height;
  filter.known.width = size.width;
  return filter;
}

/// ONNX's Resize of the height and the width, to a `size` or by a `scale`.
Filter general_resize(Setup& setup) {
  setup.expect_sources(1, SIZE_MAX);
  Resize op{setup.choice<Method>("method", method_names, Method::bilinear), {}, {}};
  if (op.method == Method::cubic) op.cubic_coefficient = setup.number_in("cubic_coefficient", -0.75, -4, 4);
  const auto coordinates = setup.choice<Coordinates>("coordinates", coordinate_names, Coordinates::half_pixel);
  const double shift =
      op.method == Method::nearest
          ? rounding_shift(setup.choice<Rounding>("rounding", rounding_names, Rounding::round_prefer_floor))
          : 0;
  if (setup.has("size") == setup.has("scale")) fail("needs either size or scale");
  const auto sizes =
      SizeExpression::list(setup.has("size") ? setup.list("size") : Attribute::List{}, setup.source_count());
  if (setup.has("size") && sizes.size() != 2) fail("size must be (height, width), got ", setup.get("size"));
  const auto scale = sizes.empty() ? read_two_numbers(setup, "scale", 1.0 / max_extent) : std::array{0.0, 0.0};

  return resize_filter(setup, op, [=](int axis, int64_t source, Site& site) {
    const auto size = static_cast<double>(source);
    const int64_t result = sizes.empty() ? static_cast<int64_t>(std::min(size * scale[axis], 2.0 * max_extent))
                                         : sizes[axis](site.sources());
    Resize::Axis placed =
        sample_positions(coordinates, source, result, sizes.empty() ? scale[axis] : static_cast<double>(result) / size);
    placed.start += shift;
    return placed;
  });
}

}  // namespace

void add_resize_kinds(Kinds& kinds) {
  kinds["UpsamplingNearest"] = [](Setup& setup) { return upsampling(setup, Method::nearest); };
  kinds["UpsamplingBilinear"] = [](Setup& setup) { return upsampling(setup, Method::bilinear); };
  kinds["BilinearScale"] = [](Setup& setup) { return scale_filter(setup, Method::bilinear); };
  kinds["LanczosScale"] = [](Setup& setup) { return scale_filter(setup, Method::lanczos); };
  kinds["Resize"] = general_resize;
}

}  // namespace mpsnn
