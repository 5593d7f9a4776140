#include "core/memory.h"
#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {
namespace {

/// The pixel that an edge mode shows at `position`.
int64_t edge_pixel(EdgeMode mode, int64_t position, int64_t size) {
  if (mode == EdgeMode::clamp || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t repeated = mode == EdgeMode::mirror_with_edge;
  const int64_t period = 2 * (size - 1 + repeated);
  const int64_t phase = position - floor_divide(position, period) * period;
  return phase < size ? phase : period - repeated - phase;
}

Taps edge_taps(const Pad& pad, int axis, int64_t size) {
  Taps taps(size);
  for (int64_t position = -pad.before[axis]; position < size + pad.after[axis]; ++position) {
    taps.add(edge_pixel(pad.mode, position, size), 1);
    taps.finish_result();
  }
  return taps;
}

float* copy_axis(const float* source, const View& view, int axis, float* result) {
  const int64_t size = view.shape[axis], stride = view.strides[axis];
  if (axis + 1 == view.shape.rank()) {
    for (int64_t index = 0; index < size; ++index) result[index] = source[index * stride];
    return result + size;
  }
  for (int64_t index = 0; index < size; ++index) result = copy_axis(source + index * stride, view, axis + 1, result);
  return result;
}

}  // namespace

Shape Reshape::infer(Shapes operands) const {
  if (shape.elements() != operands[0].elements()) {
    fail("cannot reshape ", operands[0], ", which has ", operands[0].elements(), " elements, to ", shape,
         ", which has ", shape.elements());
  }
  return shape;
}

Value Reshape::gradient(const Backward& backward) const {
  return reshape(backward.incoming, backward.operands[0].shape());
}

View View::sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  return {shape.with(axis, count), strides.with(axis, strides[axis] * (count > 1 ? step : 1)),
          offset + start * strides[axis]};
}

View View::transposed(const Shape& order) const {
  View view{{}, {}, offset};
  for (const int64_t axis : order) {
    view.shape.push_back(shape[static_cast<int>(axis)]);
    view.strides.push_back(strides[static_cast<int>(axis)]);
  }
  return view;
}

View View::coalesced() const {
  View view{{}, {}, offset};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (view.shape.rank() > 0 && view.strides[-1] == strides[axis] * shape[axis]) {
      view.shape[-1] *= shape[axis];
      view.strides[-1] = strides[axis];
    } else {
      view.shape.push_back(shape[axis]);
      view.strides.push_back(strides[axis]);
    }
  }
  return view.shape.rank() > 0 ? view : View{{1}, {1}, offset};
}

Value Gather::gradient(const Backward& backward) const {
  Axes repeated = 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) repeated |= Axes{view.strides[axis] == 0} << axis;
  const Value incoming = sum(backward.incoming, repeated);
  const View place{incoming.shape(), view.strides, view.offset};
  const Shape source = backward.operands[0].shape();
  if (place.shape.elements() < source.elements()) return add_step(Scatter{place, source}, {incoming});

  // The view holds every element once, so it only reorders and reverses axes, and another view undoes that.
  View inverse = View::of(place.shape);
  Shape order;
  for (int axis = 0; axis < place.shape.rank(); ++axis) {
    if (place.strides[axis] < 0) inverse = inverse.reversed(axis);
    order.push_back(axis);
  }
  std::stable_sort(&order[0], &order[0] + order.rank(), [&](int first, int second) {
    return std::abs(place.strides[first]) > std::abs(place.strides[second]);
  });
  return reshape(gather(incoming, inverse.transposed(order)), source);
}

Value Scatter::gradient(const Backward& backward) const { return gather(backward.incoming, view); }

int64_t Concatenation::room_for(const Shape& operand) const { return round_up(operand[axis], alignment); }

Shape Concatenation::infer(Shapes operands) const {
  Shape shape = operands[0].with(axis, 0);
  for (const Shape& operand : operands) {
    if (operand.rank() != shape.rank() || operand.with(axis, shape[axis]) != shape) {
      fail("the sources may differ only along axis ", axis, ", got the shapes ", operands[0], " and ", operand);
    }
    shape[axis] += room_for(operand);
  }
  return shape;
}

Value Concatenation::gradient(const Backward& backward) const {
  int64_t start = 0;
  for (const Value earlier : backward.operands.first(backward.operand)) start += room_for(earlier.shape());
  return slice(backward.incoming, axis, start, backward.operands[backward.operand].shape()[axis]);
}

Shape Pad::infer(Shapes operands) const {
  Shape shape = operands[0];
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] += before[axis] + after[axis];
  return shape;
}

Value Pad::decompose(Values operands) const {
  Value x = operands[0];
  const Shape source = x.shape(), padded = infer({&source, 1});
  if (mode == EdgeMode::zero || mode == EdgeMode::constant) {
    View inside = View::of(padded);
    for (int axis = 0; axis < source.rank(); ++axis) inside = inside.sliced(axis, before[axis], source[axis]);
    return add_step(Scatter{inside, padded, mode == EdgeMode::zero ? 0 : fill}, {x});
  }
  if (source.rank() == 4 && source[0] == padded[0] && source[3] == padded[3]) {
    return add_step(Resample{edge_taps(*this, 1, source[1]), edge_taps(*this, 2, source[2])}, {x});
  }
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (source[axis] == padded[axis]) continue;
    const Shape shape = x.shape();
    const Value as_columns =
        reshape(x, {Shape(shape.begin(), shape.begin() + axis).elements(), 1, shape[axis], shape.strides()[axis]});
    x = reshape(add_step(Resample{Taps::identity(1), edge_taps(*this, axis, source[axis])}, {as_columns}),
                shape.with(axis, padded[axis]));
  }
  return x;
}

Value reshape(Value x, const Shape& shape) { return shape == x.shape() ? x : add_step(Reshape{shape}, {x}); }

Value gather(Value x, const View& view) {
  const bool keeps_order = view.coalesced() == View::of(x.shape()).coalesced();
  return keeps_order ? reshape(x, view.shape) : add_step(Gather{view}, {x});
}

Value slice(Value x, int axis, int64_t start, int64_t count) {
  return gather(x, View::of(x.shape()).sliced(axis, start, count));
}

Value transpose(Value x, const Shape& order) { return gather(x, View::of(x.shape()).transposed(order)); }

Value broadcast_to(Value x, const Shape& shape) { return gather(x, {shape, broadcast_strides(x.shape(), shape)}); }

Value pad(Value x, Pad border) {
  // Padding comes first, because an edge mode may show pixels that the crop drops.
  const Pad whole = border;
  const Shape source = x.shape();
  for (int axis = 0; axis < source.rank(); ++axis) {
    border.before[axis] = std::max<int64_t>(whole.before[axis], 0);
    border.after[axis] = std::max<int64_t>(whole.after[axis], 0);
  }
  if (border.infer({&source, 1}) != source) x = add_step(border, {x});
  const Shape result = whole.infer({&source, 1});
  View kept = View::of(x.shape());
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (result[axis] < std::min<int64_t>(source[axis], 1)) fail("the border leaves nothing of ", source);
    kept = kept.sliced(axis, border.before[axis] - whole.before[axis], result[axis]);
  }
  return gather(x, kept);
}

Value space_to_depth(Value image, int64_t block, bool position_first) {
  const Shape shape = image.shape();
  if (shape[1] % block != 0 || shape[2] % block != 0) fail("blocks of ", block, " do not tile a source shaped ", shape);
  const int64_t height = shape[1] / block, width = shape[2] / block;
  const Value blocks = reshape(image, {shape[0], height, block, width, block, shape[3]});
  return reshape(transpose(blocks, position_first ? Shape{0, 1, 3, 2, 4, 5} : Shape{0, 1, 3, 5, 2, 4}),
                 {shape[0], height, width, shape[3] * block * block});
}

Value depth_to_space(Value image, int64_t block, bool position_first) {
  const Shape shape = image.shape();
  if (shape[3] % (block * block) != 0)
    fail("blocks of ", block, " need a multiple of ", block * block, " channels, got ", shape[3]);
  const int64_t channels = shape[3] / (block * block);
  const Value blocks =
      position_first
          ? transpose(reshape(image, {shape[0], shape[1], shape[2], block, block, channels}), {0, 1, 3, 2, 4, 5})
          : transpose(reshape(image, {shape[0], shape[1], shape[2], channels, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {shape[0], shape[1] * block, shape[2] * block, channels});
}

Tensor gather(const Tensor& tensor, const View& view) {
  if (view.coalesced() == View::of(tensor.shape()).coalesced()) return tensor.reshaped(view.shape);
  const Tensor result(allocate(view.shape.elements() * sizeof(float), Use::seldom), view.shape, ChannelFormat::float32);
  copy_axis(tensor.floats().data() + view.offset, view.coalesced(), 0, result.floats().data());
  return result;
}

}  // namespace mpsnn
