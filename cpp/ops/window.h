#pragma once

#include "core/integers.h"
#include "mpsnn/shape.h"

namespace mpsnn {

/// Resolved padding along one axis: tap j of result o reads source pixel `o * stride - before + j * dilation`.
struct WindowAxis {
  int64_t source = 1;
  int64_t result = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// Negative where leading pixels go unread.
  int64_t before = 0;
  /// An average counts the taps that fall on the image or within these margins around it.
  int64_t counted_before = 0;
  int64_t counted_after = 0;

  constexpr int64_t extent() const { return (taps - 1) * dilation + 1; }
  /// Negative where trailing pixels go unread.
  constexpr int64_t after() const { return (result - 1) * stride + extent() - source - before; }
  constexpr int64_t position(int64_t index, int64_t tap) const { return index * stride - before + tap * dilation; }

  /// The first tap of result `index` that reads pixel `pixel` or a later one; `taps` if there is none.
  constexpr int64_t first_tap_from(int64_t index, int64_t pixel) const {
    const int64_t distance = pixel - position(index, 0);
    return distance <= 0 ? 0 : distance >= extent() ? taps : ceil_divide(distance, dilation);
  }
  /// The divisor of an average.
  constexpr int64_t counted(int64_t index) const {
    return first_tap_from(index, source + counted_after) - first_tap_from(index, -counted_before);
  }
  constexpr bool is_pointwise() const { return taps == 1 && stride == 1 && before == 0 && result == source; }

  bool operator==(const WindowAxis&) const = default;
};

/// Where the windows of a convolution or a pool lie. Outside the image, sums read zero and maxima read nothing;
/// other edge modes have become a Pad before it, and a channel range a slice.
struct Window {
  WindowAxis rows, columns;

  /// One tap on each pixel of an image of this size.
  static constexpr Window pointwise(int64_t height, int64_t width) { return {{height, height}, {width, width}}; }

  constexpr int64_t taps() const { return rows.taps * columns.taps; }
  constexpr bool is_pointwise() const { return rows.is_pointwise() && columns.is_pointwise(); }

  bool operator==(const Window&) const = default;
};

}  // namespace mpsnn
