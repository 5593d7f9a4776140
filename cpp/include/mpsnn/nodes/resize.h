#pragma once

#include "mpsnn/nodes/arguments.h"

namespace mpsnn {

/// Repeats each pixel `scale` times.
struct UpsamplingNearestNode : FilterNode {
  UpsamplingNearestNode(const ImageNode& source, Pair scale, const NodeOptions& options = {})
      : FilterNode({"UpsamplingNearest", {source}, {{"scale", scale}}, {}, {}, options.label}) {}
};

struct UpsamplingBilinearOptions {
  /// Samples from corner to corner, rather than at pixel centres.
  bool align_corners = false;
  std::string label = {};
};

struct UpsamplingBilinearNode : FilterNode {
  UpsamplingBilinearNode(const ImageNode& source, Pair scale, const UpsamplingBilinearOptions& options = {})
      : FilterNode({.kind = "UpsamplingBilinear",
                    .sources = {source},
                    .attributes = {{"scale", scale}, {"align_corners", options.align_corners}},
                    .label = options.label}) {}
};

struct ScaleOptions {
  /// They map pixel edges as `result = source * scale + translate`, each as (height, width).
  std::vector<double> scale = {}, translate = {};
  std::string label = {};
};

/// Resamples to `size`. The source fills the result, unless the options place it.
class ScaleNode : public FilterNode {
 protected:
  explicit ScaleNode(NodeDescription description) : FilterNode(std::move(description)) {}
};

template <detail::Kind kind_>
struct ScaleNodeOf : ScaleNode {
  ScaleNodeOf(const ImageNode& source, Pair size, const ScaleOptions& options = {})
      : ScaleNode({.kind = kind_.name,
                   .sources = {source},
                   .attributes = {{"size", size},
                                  {"scale", detail::unless_empty(options.scale)},
                                  {"translate", detail::unless_empty(options.translate)}},
                   .label = options.label}) {}
};

/// Bilinear, with no low-pass step when shrinking.
using BilinearScaleNode = ScaleNodeOf<"BilinearScale">;
/// Lanczos with three lobes, widened when shrinking.
using LanczosScaleNode = ScaleNodeOf<"LanczosScale">;

struct ResizeOptions {
  /// One of the two, as (height, width).
  std::vector<Size> size = {};
  std::vector<double> scale = {};
  /// Or "nearest", "cubic" or "lanczos".
  std::string method = "bilinear";
  std::string coordinates = "half_pixel";
  std::optional<std::string> rounding = {};
  std::optional<double> cubic_coefficient = {};
  std::vector<ImageNode> sized_by = {};
  std::string label = {};
};

/// ONNX's Resize of height and width, with ONNX's names for coordinates and rounding. Not in MPS.
struct ResizeNode : FilterNode {
  ResizeNode(const ImageNode& source, const ResizeOptions& options)
      : FilterNode({.kind = "Resize",
                    .sources = detail::joined(source, options.sized_by),
                    .attributes = {{"size", detail::unless_empty(options.size)},
                                   {"scale", detail::unless_empty(options.scale)},
                                   {"method", options.method},
                                   {"coordinates", options.coordinates},
                                   {"rounding", detail::plain(options.rounding)},
                                   {"cubic_coefficient", detail::plain(options.cubic_coefficient)}},
                    .label = options.label}) {}
};

}  // namespace mpsnn
