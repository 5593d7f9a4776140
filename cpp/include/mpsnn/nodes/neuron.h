#pragma once

#include "mpsnn/nodes/arguments.h"

namespace mpsnn {

/// A function of each element.
class NeuronNode : public detail::SingleSourceNode {
 protected:
  /// One of the constants a, b and c. Left out, it has the default that the node's comment gives.
  using Constant = std::optional<double>;

  NeuronNode(const char* kind, const ImageNode& source, const PointwiseOptions& options, Constant a = {},
             Constant b = {}, Constant c = {}, Parameters parameters = {})
      : SingleSourceNode({kind,
                          {source},
                          {{"a", detail::plain(a)}, {"b", detail::plain(b)}, {"c", detail::plain(c)}},
                          std::move(parameters),
                          options.padding,
                          options.label}) {}
};

/// Takes the source, as many of its `constants` as are wanted, and the options.
template <detail::Kind kind_, int constants = 0>
struct NeuronNodeOf : NeuronNode {
  explicit NeuronNodeOf(const ImageNode& source, const PointwiseOptions& options = {})
      : NeuronNode(kind_.name, source, options) {}
  NeuronNodeOf(const ImageNode& source, double a, const PointwiseOptions& options = {})
    requires(constants >= 1)
      : NeuronNode(kind_.name, source, options, a) {}
  NeuronNodeOf(const ImageNode& source, double a, double b, const PointwiseOptions& options = {})
    requires(constants >= 2)
      : NeuronNode(kind_.name, source, options, a, b) {}
  NeuronNodeOf(const ImageNode& source, double a, double b, double c, const PointwiseOptions& options = {})
    requires(constants >= 3)
      : NeuronNode(kind_.name, source, options, a, b, c) {}
};

/// `x >= 0 ? x : a * x`, with a = 0.
using NeuronReLUNode = NeuronNodeOf<"NeuronReLU", 1>;
/// `min(x >= 0 ? x : a * x, b)`, with a = 0 and b = 6.
using NeuronReLUNNode = NeuronNodeOf<"NeuronReLUN", 2>;
/// `x >= 0 ? x : a * (exp(x) - 1)`, with a = 1.
using NeuronELUNode = NeuronNodeOf<"NeuronELU", 1>;
/// `a * x + b`, with a = 1 and b = 0.
using NeuronLinearNode = NeuronNodeOf<"NeuronLinear", 2>;
/// `clamp(a * x + b, 0, 1)`, with a = 0.2 and b = 0.5.
using NeuronHardSigmoidNode = NeuronNodeOf<"NeuronHardSigmoid", 2>;
/// `a * tanh(b * x)`, with a = b = 1.
using NeuronTanHNode = NeuronNodeOf<"NeuronTanH", 2>;
/// `a * log(1 + exp(b * x))`, with a = b = 1.
using NeuronSoftPlusNode = NeuronNodeOf<"NeuronSoftPlus", 2>;
/// `clamp(x, a, b)`, with no bounds. Not in MPS.
using NeuronClampNode = NeuronNodeOf<"NeuronClamp", 2>;
/// `pow(a * x + b, c)`, with a = 1, b = 0 and c = 1.
using NeuronPowerNode = NeuronNodeOf<"NeuronPower", 3>;
/// `pow(c, a * x + b)`, with a = 1, b = 0 and c = e.
using NeuronExponentialNode = NeuronNodeOf<"NeuronExponential", 3>;
/// `log(a * x + b) / log(c)`, with a = 1, b = 0 and c = e.
using NeuronLogarithmNode = NeuronNodeOf<"NeuronLogarithm", 3>;
using NeuronSigmoidNode = NeuronNodeOf<"NeuronSigmoid">;
using NeuronAbsoluteNode = NeuronNodeOf<"NeuronAbsolute">;
using NeuronSoftSignNode = NeuronNodeOf<"NeuronSoftSign">;
using NeuronGeLUNode = NeuronNodeOf<"NeuronGeLU">;
// These four are not in MPS.
using NeuronSiLUNode = NeuronNodeOf<"NeuronSiLU">;
using NeuronHardSwishNode = NeuronNodeOf<"NeuronHardSwish">;
using NeuronErfNode = NeuronNodeOf<"NeuronErf">;
using NeuronFloorNode = NeuronNodeOf<"NeuronFloor">;

/// ReLU with a slope for each channel. As in MPS, training leaves the slopes alone.
struct NeuronPReLUNode : NeuronNode {
  NeuronPReLUNode(const ImageNode& source, const Parameter& a, const PointwiseOptions& options = {})
      : NeuronNode("NeuronPReLU", source, options, {}, {}, {}, {{"a", a}}) {}

  Parameter a() const { return *detail::parameter_of(*this, "a"); }
};

/// Over the channels of each pixel.
template <detail::Kind kind_>
struct SoftMaxNodeOf : detail::SingleSourceNode {
  explicit SoftMaxNodeOf(const ImageNode& source, const PointwiseOptions& options = {})
      : SingleSourceNode({kind_.name, {source}, {}, {}, options.padding, options.label}) {}
};

using SoftMaxNode = SoftMaxNodeOf<"SoftMax">;
using LogSoftMaxNode = SoftMaxNodeOf<"LogSoftMax">;

struct DropoutOptions {
  std::optional<int64_t> seed = {};
  /// 1, or 0 to share the mask, along height, width and channels.
  std::array<int, 3> mask_stride = {1, 1, 1};
  std::string label = {};
};

/// In training, `x / keep_probability` with that probability, else 0. Otherwise it passes its source on.
struct DropoutNode : detail::SingleSourceNode {
  explicit DropoutNode(const ImageNode& source, double keep_probability = 0.5, const DropoutOptions& options = {})
      : SingleSourceNode({.kind = "Dropout",
                          .sources = {source},
                          .attributes = {{"keep_probability", keep_probability},
                                         {"seed", detail::plain(options.seed)},
                                         {"mask_stride", detail::plain(options.mask_stride)}},
                          .label = options.label}) {}
};

}  // namespace mpsnn
