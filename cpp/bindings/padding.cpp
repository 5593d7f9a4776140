#include "bindings/padding.h"

#include "core/attribute_reader.h"
#include "core/text.h"

namespace mpsnn::python {
namespace {

constexpr int64_t any = std::numeric_limits<int64_t>::max();

Attributes encode(const ImageDescriptor& image) {
  return {{"channel_format", static_cast<int>(image.channel_format)},
          {"width", image.width},
          {"height", image.height},
          {"feature_channels", image.feature_channels},
          {"number_of_images", image.number_of_images}};
}

Attribute::List encode(std::span<const ImageDescriptor> images) {
  Attribute::List list;
  for (const ImageDescriptor& image : images) list.emplace_back(encode(image));
  return list;
}

Attributes encode(const Kernel& kernel) {
  return {{"size", kernel.size},
          {"offset", kernel.offset},
          {"stride", kernel.stride},
          {"dilation", kernel.dilation},
          {"edge_mode", static_cast<int>(kernel.edge_mode)},
          {"source_feature_channel_offset", kernel.source_feature_channel_offset},
          {"source_feature_channel_max_count", kernel.source_feature_channel_max_count},
          {"zero_pad_size", kernel.zero_pad_size},
          {"kernel_offset", kernel.kernel_offset}};
}

ImageDescriptor decode_descriptor(Attributes data) {
  AttributeReader read(data);
  return {static_cast<ChannelFormat>(read.integer("channel_format")), read.integer("width", {}, 0),
          read.integer("height", {}, 0), read.integer("feature_channels"), read.integer("number_of_images", {}, 0)};
}

Kernel decode_kernel(Attributes data) {
  AttributeReader read(data);
  return {read.pair("size"),
          read.pair("offset", {}, -max_extent),
          read.pair("stride"),
          read.pair("dilation"),
          static_cast<EdgeMode>(read.integer("edge_mode", {}, 0)),
          read.integer("source_feature_channel_offset", {}, 0),
          read.integer("source_feature_channel_max_count", {}, 1, any),
          read.pair("zero_pad_size", {}, 0),
          read.pair("kernel_offset", {}, -max_extent)};
}

/// A policy written in Python. Kernels and descriptors cross as plain data, so none can dangle.
class PythonPadding final : public Padding {
 public:
  explicit PythonPadding(const py::object& policy) : policy_(hold(policy)) {}

  const py::object& object() const { return *policy_; }

  PaddingMethod padding_method() const override {
    py::gil_scoped_acquire acquired;
    return static_cast<PaddingMethod>(object().attr("_method_bits")().cast<uint32_t>());
  }

  ImageDescriptor destination_descriptor(std::span<const ImageDescriptor> sources,
                                         std::span<const ImageDescriptor> states, Kernel& kernel,
                                         const ImageDescriptor& suggested) const override {
    py::gil_scoped_acquire acquired;
    const py::tuple answer =
        object().attr("_call")(to_python(python::encode(sources)), to_python(python::encode(states)),
                               to_python(python::encode(kernel)), to_python(python::encode(suggested)));
    kernel = decode_kernel(to_attributes(answer[0]));
    return decode_descriptor(to_attributes(answer[1]));
  }

  std::string label() const override { return class_name(); }

  std::string class_name() const override {
    py::gil_scoped_acquire acquired;
    return py::str(py::type::of(object()).attr("__name__"));
  }

  Attributes encode() const override {
    py::gil_scoped_acquire acquired;
    return to_attributes(object().attr("encode")());
  }

 private:
  std::shared_ptr<py::object> policy_;
};

/// Gives a method MPS's words.
struct MethodOnly final : Padding {
  explicit MethodOnly(uint32_t bits) : method(static_cast<PaddingMethod>(bits)) {}
  PaddingMethod padding_method() const override { return method; }
  PaddingMethod method;
};

}  // namespace

std::shared_ptr<const Padding> to_padding(const py::object& policy) {
  if (policy.is_none()) return nullptr;
  if (py::isinstance<BuiltInPadding>(policy)) return policy.cast<BuiltInPadding>().policy;
  return std::make_shared<PythonPadding>(policy);
}

py::object to_python(const std::shared_ptr<const Padding>& policy) {
  if (!policy) return py::none();
  const auto* from_python = dynamic_cast<const PythonPadding*>(policy.get());
  return from_python ? from_python->object() : py::cast(BuiltInPadding{policy});
}

void bind_padding(py::module_& module) {
  using Self = const BuiltInPadding&;
  py::class_<BuiltInPadding>(module, "BuiltInPadding")
      .def_static("default",
                  [](const py::dict& data) { return BuiltInPadding{DefaultPadding::decode(to_attributes(data))}; })
      .def_static("auto", [](const py::dict& data) { return BuiltInPadding{AutoPadding::decode(to_attributes(data))}; })
      .def_static("explicit",
                  [](const py::dict& data) { return BuiltInPadding{ExplicitPadding::decode(to_attributes(data))}; })
      .def_static(
          "with_method",
          [](uint32_t bits) { return BuiltInPadding{DefaultPadding::with_method(static_cast<PaddingMethod>(bits))}; })
      .def("class_name", [](Self self) { return self.policy->class_name(); })
      .def("method", [](Self self) { return static_cast<uint32_t>(self.policy->padding_method()); })
      .def("label", [](Self self) { return self.policy->label(); })
      .def("inverse", [](Self self) { return to_python(self.policy->inverse()); })
      .def("encode", [](Self self) { return to_python(self.policy->encode()); });
  module.def("padding_label", [](uint32_t bits) { return MethodOnly(bits).label(); });
}

}  // namespace mpsnn::python
