#pragma once

#include <limits>
#include <memory>
#include <span>
#include <string>

#include "mpsnn/attribute.h"
#include "mpsnn/image.h"

namespace mpsnn {

/// MPSNNPaddingMethod: one alignment, one remainder and one size, joined with `|`.
enum class PaddingMethod : uint32_t {
  align_centered = 0,
  align_top_left = 1,
  align_bottom_right = 2,
  align_mask = 0x3,
  add_remainder_to_top_left = 0,
  add_remainder_to_top_right = 4,
  add_remainder_to_bottom_left = 8,
  add_remainder_to_bottom_right = 12,
  add_remainder_to_mask = 0xC,
  size_valid_only = 0,
  size_same = 0x10,
  size_full = 0x20,
  size_mask = 0x7F0,
  custom_allow_for_node_fusion = 0x2000,
  custom = 0x4000,
  exclude_edges = 0x8000,
};

constexpr PaddingMethod operator|(PaddingMethod a, PaddingMethod b) {
  return static_cast<PaddingMethod>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}
constexpr PaddingMethod operator&(PaddingMethod a, PaddingMethod b) {
  return static_cast<PaddingMethod>(static_cast<uint32_t>(a) & static_cast<uint32_t>(b));
}

/// MPSImageEdgeMode: what lies outside an image. Only the pad node takes the last three.
enum class EdgeMode { zero, clamp, mirror, mirror_with_edge, constant };

/// The properties of an MPSCNNKernel that a custom policy may set. Each call gets a fresh one.
struct Kernel {
  /// The taps of the window. Read-only.
  Pair size = 1;
  /// The source pixel under the centre of the first window.
  Pair offset = 0;
  Pair stride = 1;
  Pair dilation = 1;
  EdgeMode edge_mode = EdgeMode::zero;
  int64_t source_feature_channel_offset = 0;
  int64_t source_feature_channel_max_count = std::numeric_limits<int64_t>::max();
  /// Average pooling with clamped edges counts this many zeros around the image in its divisor.
  Pair zero_pad_size = 0;
  /// Transposed convolution moves its window by this many result pixels.
  Pair kernel_offset = 0;

  bool operator==(const Kernel&) const = default;
};

/// MPSNNPadding: decides where a node's windows lie and how large its result is.
class Padding {
 public:
  virtual ~Padding() = default;

  /// Gives the suggested size and offset. destination_descriptor() is called only if this includes `custom`.
  virtual PaddingMethod padding_method() const { return PaddingMethod::custom | PaddingMethod::size_same; }

  /// Called once for each new source shape, on the caller's thread, with no lock held. `states` describes the
  /// source image of each forward node whose state the node reads.
  virtual ImageDescriptor destination_descriptor(std::span<const ImageDescriptor> sources,
                                                 std::span<const ImageDescriptor> states, Kernel& kernel,
                                                 const ImageDescriptor& suggested) const;

  /// Describes padding_method() in MPS's words.
  virtual std::string label() const;
  /// The policy that undoes this one's change of size, or null. Gradients do not need it.
  virtual std::shared_ptr<const Padding> inverse() const { return nullptr; }

  /// A model file holds a policy as this name and encode()'s data. A policy without a name cannot be saved.
  virtual std::string class_name() const { return {}; }
  virtual Attributes encode() const { return {}; }
};

/// MPSNNDefaultPadding: MPS's stock policies.
class DefaultPadding final : public Padding {
 public:
  static std::shared_ptr<const DefaultPadding> with_method(PaddingMethod method);
  static std::shared_ptr<const DefaultPadding> for_tensorflow_average_pooling();
  static std::shared_ptr<const DefaultPadding> for_tensorflow_average_pooling_valid_only();
  static std::shared_ptr<const DefaultPadding> decode(const Attributes& data);

  PaddingMethod padding_method() const override { return method_; }
  ImageDescriptor destination_descriptor(std::span<const ImageDescriptor> sources,
                                         std::span<const ImageDescriptor> states, Kernel& kernel,
                                         const ImageDescriptor& suggested) const override;
  std::shared_ptr<const Padding> inverse() const override;
  std::string class_name() const override { return "mpsnn.DefaultPadding"; }
  Attributes encode() const override;

 private:
  explicit DefaultPadding(PaddingMethod method) : method_(method) {}
  PaddingMethod method_;
};

/// TensorFlow's SAME and VALID, and ONNX's SAME_LOWER. Pooling ignores what lies outside the image.
class AutoPadding final : public Padding {
 public:
  enum class Mode { same, same_lower, valid };

  explicit AutoPadding(Mode mode) : mode(mode) {}
  static std::shared_ptr<const AutoPadding> decode(const Attributes& data);

  PaddingMethod padding_method() const override;
  std::string label() const override;
  std::string class_name() const override { return "mpsnn.AutoPadding"; }
  Attributes encode() const override;

  const Mode mode;
};

/// A number of pixels on each side, with PyTorch's meaning.
class ExplicitPadding final : public Padding {
 public:
  ExplicitPadding(Pair before, Pair after, bool ceil_mode = false, bool count_include_pad = true);
  static std::shared_ptr<const ExplicitPadding> decode(const Attributes& data);

  PaddingMethod padding_method() const override { return PaddingMethod::custom; }
  std::string label() const override;
  std::string class_name() const override { return "mpsnn.ExplicitPadding"; }
  Attributes encode() const override;

  /// (top, left) and (bottom, right).
  const Pair before, after;
  const bool ceil_mode, count_include_pad;
};

}  // namespace mpsnn
