#pragma once

// What the host passes to kernels.metal. This file is compiled as Metal too, so it holds only plain C++14.

#include <cstdint>

namespace mpsnn {
namespace mps {

enum { max_axes = 6 };

/// A walk over part of a buffer: element i of `sizes` lies at `offset + dot(i, strides)`.
struct Walk {
  int rank;
  int sizes[max_axes];
  int strides[max_axes];
  int offset;
  /// A ChannelFormat.
  int format;
};

struct MapArguments {
  /// A Formula.
  int function;
  float a, b, c;
  Walk result, x, y, z;
};

/// Each result covers `count` elements, which `parts` threads share.
struct ReduceArguments {
  /// The Function that combines two elements.
  int function;
  int count, parts;
  int result_format;
  Walk kept, reduced;
};

struct Tap {
  int index;
  float weight;
};

struct ResampleArguments {
  int source_height, source_width, height, width, channels;
  int source_format, result_format;
};

struct RandomArguments {
  uint64_t seed;
  int64_t result_format;
};

/// One image of a dense NHWC buffer.
struct ImageArguments {
  int height, width, channels;
  int offset;
  int format;
};

}  // namespace mps
}  // namespace mpsnn
