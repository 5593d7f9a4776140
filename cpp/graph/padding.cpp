#include "mpsnn/padding.h"

#include "core/attribute_reader.h"
#include "core/text.h"

namespace mpsnn {
namespace {

using enum PaddingMethod;

constexpr PaddingMethod tensorflow_same = size_same | add_remainder_to_bottom_right;
constexpr PaddingMethod tensorflow_valid = size_valid_only | align_top_left | add_remainder_to_bottom_right;
constexpr std::string_view mode_names[] = {"same", "same_lower", "valid"};

uint32_t bits(PaddingMethod method) { return static_cast<uint32_t>(method); }

}  // namespace

ImageDescriptor Padding::destination_descriptor(std::span<const ImageDescriptor>, std::span<const ImageDescriptor>,
                                                Kernel&, const ImageDescriptor& suggested) const {
  return suggested;
}

std::string Padding::label() const {
  constexpr const char* alignments[] = {"Centered", "TopLeft", "BottomRight", "_reserved"};
  constexpr const char* corners[] = {"TopLeft", "TopRight", "BottomLeft", "BottomRight"};
  constexpr const char* sizes[] = {"ValidOnly", "Same", "Full", "_reserved"};
  const uint32_t method = bits(padding_method());
  return text("Align", alignments[method & 3], ", AddRemainderTo", corners[method >> 2 & 3], ", Size",
              sizes[method >> 4 & 3], ", ", method & bits(custom) ? "Custom, " : "",
              method & bits(exclude_edges) ? "ExcludeEdges, " : "");
}

std::shared_ptr<const DefaultPadding> DefaultPadding::with_method(PaddingMethod method) {
  if (bits(method & (custom | custom_allow_for_node_fusion))) {
    fail("a stock padding policy cannot be custom: derive a class from Padding instead");
  }
  const PaddingMethod known = align_mask | add_remainder_to_mask | size_same | size_full | exclude_edges;
  if ((method & known) != method || (method & align_mask) == align_mask || (method & size_mask) > size_full) {
    fail("a padding method is one alignment, one remainder and one size, got 0x", std::hex, bits(method));
  }
  return std::shared_ptr<const DefaultPadding>(new DefaultPadding(method));
}

std::shared_ptr<const DefaultPadding> DefaultPadding::for_tensorflow_average_pooling() {
  static const std::shared_ptr<const DefaultPadding> policy(new DefaultPadding(tensorflow_same | custom));
  return policy;
}

std::shared_ptr<const DefaultPadding> DefaultPadding::for_tensorflow_average_pooling_valid_only() {
  static const std::shared_ptr<const DefaultPadding> policy(new DefaultPadding(tensorflow_valid | custom));
  return policy;
}

ImageDescriptor DefaultPadding::destination_descriptor(std::span<const ImageDescriptor>,
                                                       std::span<const ImageDescriptor>, Kernel& kernel,
                                                       const ImageDescriptor& suggested) const {
  if (bits(method_ & custom)) kernel.edge_mode = EdgeMode::clamp;
  return suggested;
}

std::shared_ptr<const Padding> DefaultPadding::inverse() const {
  if (bits(method_ & custom)) return nullptr;
  const uint32_t valid_or_full = (method_ & size_mask) == size_same ? 0 : bits(size_full);
  return with_method(static_cast<PaddingMethod>(bits(method_) ^ valid_or_full));
}

Attributes DefaultPadding::encode() const { return {{"method", bits(method_)}}; }

std::shared_ptr<const DefaultPadding> DefaultPadding::decode(const Attributes& data) {
  Attributes copy = data;
  const auto method = static_cast<PaddingMethod>(AttributeReader(copy).integer("method", {}, 0, UINT32_MAX));
  if (method == (tensorflow_same | custom)) return for_tensorflow_average_pooling();
  if (method == (tensorflow_valid | custom)) return for_tensorflow_average_pooling_valid_only();
  return with_method(method);
}

PaddingMethod AutoPadding::padding_method() const {
  return mode == Mode::same ? tensorflow_same : mode == Mode::valid ? tensorflow_valid : size_same;
}

std::string AutoPadding::label() const { return std::string(mode_names[static_cast<int>(mode)]); }

Attributes AutoPadding::encode() const { return {{"mode", label()}}; }

std::shared_ptr<const AutoPadding> AutoPadding::decode(const Attributes& data) {
  Attributes copy = data;
  return std::make_shared<AutoPadding>(AttributeReader(copy).choice<Mode>("mode", mode_names));
}

ExplicitPadding::ExplicitPadding(Pair before, Pair after, bool ceil_mode, bool count_include_pad)
    : before(before), after(after), ceil_mode(ceil_mode), count_include_pad(count_include_pad) {
  for (const int64_t side : {before.height, before.width, after.height, after.width}) {
    if (side < 0 || side > max_extent) fail("padding must be from 0 to ", max_extent, ", got ", side);
  }
}

std::string ExplicitPadding::label() const {
  return text('(', Pair(before.height, after.height), ", ", Pair(before.width, after.width), ')',
              ceil_mode ? ", ceil_mode" : "", count_include_pad ? "" : ", not counted");
}

Attributes ExplicitPadding::encode() const {
  return {{"before", before}, {"after", after}, {"ceil_mode", ceil_mode}, {"count_include_pad", count_include_pad}};
}

std::shared_ptr<const ExplicitPadding> ExplicitPadding::decode(const Attributes& data) {
  Attributes copy = data;
  AttributeReader read(copy);
  return std::make_shared<ExplicitPadding>(read.pair("before", {}, 0), read.pair("after", {}, 0),
                                           read.flag("ceil_mode", false), read.flag("count_include_pad", true));
}

}  // namespace mpsnn
