#include "graph/placement.h"

#include "core/attribute_reader.h"
#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {
namespace {

using enum PaddingMethod;
using Kind = WindowRequest::Kind;

bool has(PaddingMethod method, PaddingMethod flag) { return (method & flag) == flag; }

/// One side of the image, with what is known along it.
struct Direction {
  int64_t Pair::* of;
  WindowAxis Window::* axis;
  PaddingMethod remainder_after;
};
constexpr Direction directions[] = {{&Pair::height, &Window::rows, add_remainder_to_bottom_left},
                                    {&Pair::width, &Window::columns, add_remainder_to_top_right}};

// A transposed convolution is, as in MPS, a window of stride 1 over the source with stride - 1 zeros between its
// pixels. Until as_adjoint(), its axis has that `source` and `stride`.

WindowAxis unplaced_axis(int64_t size, const WindowRequest& request, const Kernel& kernel, const Direction& along) {
  const int64_t stride = kernel.stride.*along.of;
  const bool transposed = request.kind == Kind::transposed_convolution;
  if (transposed && size > max_extent) fail("the source's sides can be at most ", max_extent, ", got ", size);
  return {.source = transposed ? (size - 1) * stride + 1 : size,
          .taps = kernel.size.*along.of,
          .stride = transposed ? 1 : stride,
          .dilation = kernel.dilation.*along.of};
}

WindowAxis as_adjoint(const WindowAxis& axis, int64_t size, int64_t stride) {
  return {axis.result, size, axis.taps, stride, axis.dilation, axis.extent() - 1 - axis.before};
}

int64_t total_padding(const WindowAxis& axis) { return axis.before + axis.after(); }

void place_stock(WindowAxis& axis, PaddingMethod method, const Direction& along) {
  const PaddingMethod size = method & size_mask, alignment = method & align_mask;
  if (size > size_full || alignment == align_mask) {
    fail("a padding method is one alignment, one remainder and one size, got 0x", std::hex,
         static_cast<uint32_t>(method));
  }
  const int64_t style = size == size_valid_only ? -1 : size == size_full;
  axis.result = ceil_divide(axis.source + style * (axis.extent() - 1), axis.stride);
  const int64_t total = total_padding(axis), remainder_before = !has(method, along.remainder_after);
  // The division truncates toward zero, as it does in Apple's formula.
  axis.before = alignment == align_top_left       ? 0
                : alignment == align_bottom_right ? total
                                                  : (total + remainder_before) / 2;
}

void place_auto(WindowAxis& axis, AutoPadding::Mode mode) {
  const bool valid = mode == AutoPadding::Mode::valid;
  axis.result = ceil_divide(axis.source - (valid ? axis.extent() - 1 : 0), axis.stride);
  if (!valid) axis.before = (std::max<int64_t>(total_padding(axis), 0) + (mode == AutoPadding::Mode::same_lower)) / 2;
}

void place_explicit(WindowAxis& axis, const ExplicitPadding& padding, const Direction& along) {
  const int64_t before = padding.before.*along.of, after = padding.after.*along.of;
  const int64_t travel = axis.source + before + after - axis.extent();
  axis.before = before;
  axis.result = (padding.ceil_mode ? ceil_divide(travel, axis.stride) : floor_divide(travel, axis.stride)) + 1;
  // Ceil mode adds no window that starts beyond the image.
  if (padding.ceil_mode && (axis.result - 1) * axis.stride >= axis.source + before) --axis.result;
  if (padding.count_include_pad) std::tie(axis.counted_before, axis.counted_after) = std::pair(before, after);
}

/// Other frameworks define a transposed convolution by the convolution that it is the adjoint of.
WindowAxis framework_adjoint(int64_t size, const WindowRequest& request, const Padding& policy,
                             const Direction& along) {
  WindowAxis axis{0, size, request.size.*along.of, request.stride.*along.of, request.dilation.*along.of};
  if (size > max_extent) fail("the source's sides can be at most ", max_extent, ", got ", size);
  const int64_t unpadded = (size - 1) * axis.stride + axis.extent();
  if (const auto* padding = dynamic_cast<const ExplicitPadding*>(&policy)) {
    axis.before = padding->before.*along.of;
    axis.source = unpadded - axis.before - padding->after.*along.of + request.output_padding.*along.of;
    return axis;
  }
  const AutoPadding::Mode mode = static_cast<const AutoPadding&>(policy).mode;
  axis.source = mode == AutoPadding::Mode::valid ? std::max(unpadded, size * axis.stride) : size * axis.stride;
  place_auto(axis, mode);
  return axis;
}

void check_range(const char* property, Pair value, int64_t least) {
  if (std::min(value.height, value.width) < least || std::max(value.height, value.width) > max_extent) {
    fail("the padding policy must keep ", property, " from ", least, " to ", max_extent, ", got ", value);
  }
}

void check_kernel(const Kernel& kernel, const Kernel& fresh, Kind kind) {
  const auto lacks = [](const char* property, bool changed) {
    if (changed) fail("the padding policy set ", property, ", which this node's kernel does not have");
  };
  const bool transposed = kind == Kind::transposed_convolution;
  const bool dilates = transposed || kind == Kind::convolution || kind == Kind::dilated_max;
  if (kernel.size != fresh.size) fail("the padding policy cannot change the kernel's size");
  lacks("stride", kind == Kind::pointwise && kernel.stride != fresh.stride);
  lacks("dilation", !dilates && kernel.dilation != fresh.dilation);
  lacks("zero_pad_size", kind != Kind::average && kernel.zero_pad_size != fresh.zero_pad_size);
  lacks("kernel_offset", !transposed && kernel.kernel_offset != fresh.kernel_offset);
  lacks("edge_mode", transposed && kernel.edge_mode != fresh.edge_mode);
  if (kernel.edge_mode != EdgeMode::zero && kernel.edge_mode != EdgeMode::clamp) {
    fail("a kernel's edge_mode is zero or clamp; the other modes need a PadNode");
  }
  check_range("stride", kernel.stride, 1);
  check_range("dilation", kernel.dilation, 1);
  check_range("offset", kernel.offset, -max_extent);
  check_range("kernel_offset", kernel.kernel_offset, -max_extent);
  check_range("zero_pad_size", kernel.zero_pad_size, 0);
}

/// Cuts the source to the channel range that a custom policy chose.
Value channel_range(Value source, const WindowRequest& request, const Kernel& kernel, const ImageDescriptor& chosen,
                    const ImageDescriptor& suggested) {
  const int64_t channels = source.shape()[3], offset = kernel.source_feature_channel_offset;
  if (offset < 0 || offset >= channels || kernel.source_feature_channel_max_count < 1) {
    fail("the padding policy must choose some of the source's ", channels, " channels, got at most ",
         kernel.source_feature_channel_max_count, " from ", offset, " on");
  }
  int64_t count = std::min(channels - offset, kernel.source_feature_channel_max_count);
  if (count < channels) count = std::min(count, request.source_channels.value_or(count));
  if (chosen.feature_channels != suggested.feature_channels) {
    if (request.result_channels || chosen.feature_channels < 1 || chosen.feature_channels > count) {
      fail("the node gives ", request.result_channels.value_or(count), " channels, but the padding policy asked for ",
           chosen.feature_channels);
    }
    count = chosen.feature_channels;
  }
  return slice(source, 3, offset, count);
}

/// Places the windows as MPS does: the stock rule, then the custom callback. Returns the edge mode.
EdgeMode place_by_method(Placement& placement, const WindowRequest& request, const Padding& policy,
                         ChannelFormat format) {
  const Shape shape = placement.source.shape();
  const Pair image(shape[1], shape[2]);
  const PaddingMethod method = policy.padding_method();
  const bool transposed = request.kind == Kind::transposed_convolution;
  const bool clamps = request.kind == Kind::max || request.kind == Kind::average || request.kind == Kind::l2;

  Kernel kernel{.size = request.size, .stride = request.stride, .dilation = request.dilation};
  kernel.edge_mode = clamps ? EdgeMode::clamp : EdgeMode::zero;
  // A named reference, since GCC assigns to a temporary when .* is applied to a conditional expression.
  Pair& offset = transposed ? kernel.kernel_offset : kernel.offset;
  Pair result;
  for (const Direction& along : directions) {
    WindowAxis axis = unplaced_axis(image.*along.of, request, kernel, along);
    place_stock(axis, method, along);
    if (request.undone) {
      axis.result = (*request.undone.*along.axis).source;
      axis.before = axis.extent() - 1 - (*request.undone.*along.axis).before;
    }
    result.*along.of = std::max<int64_t>(axis.result, 0);
    // An MPS offset names the window's centre, not its corner.
    offset.*along.of = axis.extent() / 2 - axis.before;
    if (request.kind == Kind::average && has(method, exclude_edges)) {
      kernel.zero_pad_size.*along.of = std::max<int64_t>(axis.before, 0);
    }
  }

  if (has(method, custom)) {
    const Kernel fresh = kernel;
    const auto source = ImageDescriptor::of(shape, placement.source.format());
    const int64_t channels = request.result_channels.value_or(shape[3]);
    const auto suggested = ImageDescriptor::of({shape[0], result.height, result.width, channels}, format);
    std::vector<ImageDescriptor> states;
    if (request.undone) states.push_back(suggested);
    const ImageDescriptor chosen = policy.destination_descriptor({&source, 1}, states, kernel, suggested);
    check_kernel(kernel, fresh, request.kind);
    if (chosen.number_of_images != shape[0]) {
      fail("the batch has ", shape[0], " images, but the padding policy asked for ", chosen.number_of_images);
    }
    if (chosen != suggested) check_range("the result's size", {chosen.height, chosen.width}, 1);
    result = {chosen.height, chosen.width};
    if (chosen.channel_format != format) placement.format = chosen.channel_format;
    placement.source = channel_range(placement.source, request, kernel, chosen, suggested);
  }

  for (const Direction& along : directions) {
    WindowAxis axis = unplaced_axis(image.*along.of, request, kernel, along);
    const int64_t centre = kernel.offset.*along.of, stride = kernel.stride.*along.of;
    axis.result = result.*along.of;
    axis.before = axis.extent() / 2 - (transposed ? centre * stride + kernel.kernel_offset.*along.of : centre);
    if (request.kind == Kind::average) {
      const bool counts_all = kernel.edge_mode == EdgeMode::zero;
      axis.counted_before = counts_all ? std::max<int64_t>(axis.before, 0) : kernel.zero_pad_size.*along.of;
      axis.counted_after = counts_all ? std::max<int64_t>(axis.after(), 0) : kernel.zero_pad_size.*along.of;
    }
    placement.window.*along.axis = transposed ? as_adjoint(axis, image.*along.of, stride) : axis;
  }
  return kernel.edge_mode;
}

/// Whether the windows already see what the edge mode asks for: zeros for sums, and nothing for maxima.
bool is_native(EdgeMode mode, Kind kind, const Window& window) {
  const auto inside = [](const WindowAxis& axis) { return axis.before <= 0 && axis.after() <= 0; };
  const auto touches = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.before < axis.taps && axis.after() < axis.taps;
  };
  if (kind == Kind::pointwise) return false;
  if (kind == Kind::average || (inside(window.rows) && inside(window.columns))) return true;
  if (kind != Kind::max && kind != Kind::dilated_max) return mode == EdgeMode::zero;
  // Repeating an edge pixel changes no maximum of a window that already holds it.
  return mode == EdgeMode::clamp && touches(window.rows) && touches(window.columns);
}

void make_border_explicit(Placement& placement, EdgeMode mode) {
  auto& [rows, columns] = placement.window;
  placement.source =
      pad(placement.source, {{0, rows.before, columns.before, 0}, {0, rows.after(), columns.after(), 0}, mode});
  rows.source = placement.source.shape()[1];
  columns.source = placement.source.shape()[2];
  rows.before = columns.before = 0;
}

}  // namespace

Placement place_windows(Value source, const WindowRequest& request, const Padding& policy, ChannelFormat format) {
  const Pair image(source.shape()[1], source.shape()[2]);
  const bool transposed = request.kind == Kind::transposed_convolution;
  const auto* explicit_padding = dynamic_cast<const ExplicitPadding*>(&policy);
  const auto* auto_padding = dynamic_cast<const AutoPadding*>(&policy);
  if (request.output_padding != 0 && !explicit_padding) fail("output_padding needs padding in pixels");

  Placement placement{source, {}, {}, {}};
  std::optional<EdgeMode> edge_mode;
  if (request.undone || !(explicit_padding || auto_padding)) {
    edge_mode = place_by_method(placement, request, policy, format);
  } else {
    for (const Direction& along : directions) {
      WindowAxis& axis = placement.window.*along.axis;
      if (transposed) {
        axis = framework_adjoint(image.*along.of, request, policy, along);
        continue;
      }
      axis = {image.*along.of, 0, request.size.*along.of, request.stride.*along.of, request.dilation.*along.of};
      explicit_padding ? place_explicit(axis, *explicit_padding, along) : place_auto(axis, auto_padding->mode);
    }
    if (request.kind == Kind::pointwise) edge_mode = EdgeMode::zero;
  }

  for (const Direction& along : directions) {
    WindowAxis& axis = placement.window.*along.axis;
    if (std::min(axis.result, axis.source) < 1) {
      fail("a window of ", Pair(placement.window.rows.extent(), placement.window.columns.extent()),
           " leaves no result from a source of ", image, " with the padding ", policy.label());
    }
    if (request.kind != Kind::average) axis.counted_before = axis.counted_after = 0;
  }
  placement.original = placement.window;
  if (edge_mode && !transposed && !is_native(*edge_mode, request.kind, placement.window)) {
    make_border_explicit(placement, *edge_mode);
  }
  return placement;
}

void confirm_unpadded(Values sources, Value result, const Padding& policy, ChannelFormat format) {
  const auto* explicit_padding = dynamic_cast<const ExplicitPadding*>(&policy);
  if (explicit_padding && (explicit_padding->before != 0 || explicit_padding->after != 0)) {
    fail("has no window to pad, got the padding ", policy.label(), "; use a PadNode");
  }
  if (!has(policy.padding_method(), custom) || result.shape().rank() != 4) return;
  std::vector<ImageDescriptor> images;
  for (const Value source : sources) {
    if (source.shape().rank() == 4) images.push_back(ImageDescriptor::of(source.shape(), source.format()));
  }
  Kernel kernel;
  const auto suggested = ImageDescriptor::of(result.shape(), format);
  const ImageDescriptor chosen = policy.destination_descriptor(images, {}, kernel, suggested);
  kernel.edge_mode = EdgeMode::zero;  // Nothing is read outside the image, so any mode holds.
  if (kernel != Kernel{} || chosen.shape() != suggested.shape() || chosen.channel_format != format) {
    fail("sizes its own result, ", result.shape(),
         ", so its padding policy cannot change the kernel or the "
         "descriptor; use a SliceNode or a PadNode");
  }
}

}  // namespace mpsnn
