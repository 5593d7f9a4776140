#pragma once

#include "mpsnn/nodes/arguments.h"

namespace mpsnn {

struct PoolingOptions {
  /// Left out, windows do not overlap.
  std::optional<Pair> stride = {};
  std::optional<Pair> dilation = {};
  PaddingLike padding = {};
  std::string label = {};
};

/// With MPS's policies, the edges of the three plain pools are clamped.
class PoolingNode : public FilterNode {
 protected:
  explicit PoolingNode(NodeDescription description) : FilterNode(std::move(description)) {}
};

template <detail::Kind kind_>
struct PoolingNodeOf : PoolingNode {
  PoolingNodeOf(const ImageNode& source, Pair kernel, const PoolingOptions& options = {})
      : PoolingNode({kind_.name,
                     {source},
                     {{"kernel", kernel},
                      {"stride", detail::plain(options.stride)},
                      {"dilation", detail::plain(options.dilation)}},
                     {},
                     options.padding,
                     options.label}) {}
};

using PoolingMaxNode = PoolingNodeOf<"PoolingMax">;
/// With clamped edges, only pixels inside the image count.
using PoolingAverageNode = PoolingNodeOf<"PoolingAverage">;
/// The square root of each window's sum of squares.
using PoolingL2NormNode = PoolingNodeOf<"PoolingL2Norm">;
/// As in MPS, `kernel` alone also sets the stride and the dilation.
using DilatedPoolingMaxNode = PoolingNodeOf<"DilatedPoolingMax">;

}  // namespace mpsnn
