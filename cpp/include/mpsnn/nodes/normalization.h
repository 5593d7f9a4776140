#pragma once

#include "mpsnn/nodes/arguments.h"

namespace mpsnn {

/// The base of the normalizations by statistics. Parameters that are left out start fresh.
class AffineNormalizationNode : public detail::SingleSourceNode {
 public:
  Parameter gamma() const { return *detail::parameter_of(*this, "gamma"); }
  Parameter beta() const { return *detail::parameter_of(*this, "beta"); }

 protected:
  using Learned = std::optional<Parameter>;
  explicit AffineNormalizationNode(NodeDescription description) : SingleSourceNode(std::move(description)) {}
};

struct BatchNormalizationOptions {
  double epsilon = 1e-5;
  /// How far training moves the stored statistics toward the batch's.
  double momentum = 0.1;
  /// Or "always" to use the batch's statistics, or "never".
  std::string calculate_statistics = "automatic";
  PaddingLike padding = {};
  std::string label = {};
};

/// `gamma * (x - mean) / sqrt(variance + epsilon) + beta` for each channel.
struct BatchNormalizationNode : AffineNormalizationNode {
  explicit BatchNormalizationNode(const ImageNode& source, const BatchNormalizationOptions& options = {})
      : BatchNormalizationNode(source, {}, {}, {}, {}, options) {}
  BatchNormalizationNode(const ImageNode& source, const Learned& gamma, const Learned& beta, const Learned& mean,
                         const Learned& variance, const BatchNormalizationOptions& options = {})
      : AffineNormalizationNode(
            {"BatchNormalization",
             {source},
             {{"epsilon", options.epsilon},
              {"momentum", options.momentum},
              {"calculate_statistics", options.calculate_statistics}},
             detail::given({{"gamma", gamma}, {"beta", beta}, {"mean", mean}, {"variance", variance}}),
             options.padding,
             options.label}) {}

  Parameter mean() const { return *detail::parameter_of(*this, "mean"); }
  Parameter variance() const { return *detail::parameter_of(*this, "variance"); }
};

struct AffineNormalizationOptions {
  /// GroupNormalizationNode needs it, and the others refuse it.
  std::optional<int64_t> groups = {};
  double epsilon = 1e-5;
  std::string label = {};
};

template <detail::Kind kind_>
struct AffineNormalizationNodeOf : AffineNormalizationNode {
  explicit AffineNormalizationNodeOf(const ImageNode& source, const AffineNormalizationOptions& options = {})
      : AffineNormalizationNodeOf(source, {}, {}, options) {}
  AffineNormalizationNodeOf(const ImageNode& source, const Learned& gamma, const Learned& beta,
                            const AffineNormalizationOptions& options = {})
      : AffineNormalizationNode(
            {.kind = kind_.name,
             .sources = {source},
             .attributes = {{"groups", detail::plain(options.groups)}, {"epsilon", options.epsilon}},
             .parameters = detail::given({{"gamma", gamma}, {"beta", beta}}),
             .label = options.label}) {}
};

/// Normalizes each channel of each image.
using InstanceNormalizationNode = AffineNormalizationNodeOf<"InstanceNormalization">;
/// Normalizes each group of channels of each image.
using GroupNormalizationNode = AffineNormalizationNodeOf<"GroupNormalization">;
/// Normalizes the channels of each pixel. Not in MPS.
using LayerNormalizationNode = AffineNormalizationNodeOf<"LayerNormalization">;

struct NormalizationOptions {
  std::optional<double> alpha = {}, beta = {}, delta = {};
  /// Only LocalContrastNormalizationNode has these.
  std::optional<double> p0 = {}, pm = {}, ps = {};
  std::string label = {};
};

/// The base of the normalizations over a window of `kernel` taps, with zeros outside the image.
class NormalizationNode : public detail::SingleSourceNode {
 protected:
  explicit NormalizationNode(NodeDescription description) : SingleSourceNode(std::move(description)) {}
};

template <detail::Kind kind_>
struct NormalizationNodeOf : NormalizationNode {
  explicit NormalizationNodeOf(const ImageNode& source, int64_t kernel = 5, const NormalizationOptions& options = {})
      : NormalizationNode({.kind = kind_.name,
                           .sources = {source},
                           .attributes = {{"kernel", kernel},
                                          {"alpha", detail::plain(options.alpha)},
                                          {"beta", detail::plain(options.beta)},
                                          {"delta", detail::plain(options.delta)},
                                          {"p0", detail::plain(options.p0)},
                                          {"pm", detail::plain(options.pm)},
                                          {"ps", detail::plain(options.ps)}},
                           .label = options.label}) {}
};

/// `x / pow(delta + alpha * mean(x * x), beta)` over a square of pixels, with alpha = 1e-4, beta = 0.75, delta = 1.
using SpatialNormalizationNode = NormalizationNodeOf<"SpatialNormalization">;
/// The same over neighbouring channels.
using CrossChannelNormalizationNode = NormalizationNodeOf<"CrossChannelNormalization">;
/// `pm + ps * (x - p0 * mean) / pow(delta + alpha * variance, beta)` over a square of pixels, with alpha = 1,
/// beta = 0.5, delta = 1 / 1024, p0 = 1, pm = 0 and ps = 1.
using LocalContrastNormalizationNode = NormalizationNodeOf<"LocalContrastNormalization">;

}  // namespace mpsnn
