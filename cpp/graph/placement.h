#pragma once

#include <optional>

#include "mpsnn/padding.h"
#include "ops/value.h"
#include "ops/window.h"

namespace mpsnn {

/// What a filter tells its padding policy.
struct WindowRequest {
  /// Decides which kernel properties there are, and what the edge modes mean.
  enum class Kind { pointwise, convolution, transposed_convolution, max, dilated_max, average, l2 };
  Kind kind = Kind::pointwise;
  Pair size = 1, stride = 1, dilation = 1;
  /// The channels that the weights read and write, where they are fixed.
  std::optional<int64_t> source_channels = {}, result_channels = {};
  /// Transposed convolution: extra pixels after explicit padding, or the convolution to undo.
  Pair output_padding = 0;
  std::optional<Window> undone = {};
};

struct Placement {
  /// The source, cut to the policy's channel range and padded as its edge mode needs.
  Value source;
  /// Over `source`. For a transposed convolution, the window of the convolution whose adjoint it is.
  Window window;
  /// The same windows over the image as it came.
  Window original;
  /// Set if the policy changed it.
  std::optional<ChannelFormat> format;
};

/// Resolves a padding policy to numbers. This is the only place that calls a custom one.
Placement place_windows(Value source, const WindowRequest& request, const Padding& policy, ChannelFormat format);

/// For a filter that has no window: calls a custom policy, and throws if it changes anything.
void confirm_unpadded(Values sources, Value result, const Padding& policy, ChannelFormat format);

}  // namespace mpsnn
