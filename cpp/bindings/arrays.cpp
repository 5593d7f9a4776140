#include <pybind11/numpy.h>

#include "bindings/dlpack.h"
#include "core/text.h"
#include "graph/network.h"

namespace mpsnn::python {
namespace {

/// NumPy's type numbers, which its ABI fixes.
constexpr std::pair<int, ChannelFormat> numpy_types[] = {{11, ChannelFormat::float32},
                                                         {23, ChannelFormat::float16},
                                                         {2, ChannelFormat::unorm8},
                                                         {4, ChannelFormat::unorm16}};

/// The format in which the core can read an object where it lies.
std::optional<ChannelFormat> readable_format(py::handle object) {
  // Subclasses, such as masked arrays, can mean more than their memory says.
  if (Py_TYPE(object.ptr()) != py::detail::npy_api::get().PyArray_Type_) return std::nullopt;
  const auto array = py::reinterpret_borrow<py::array>(object);
  constexpr int dense = py::array::c_style | static_cast<int>(py::detail::npy_api::NPY_ARRAY_ALIGNED_);
  const py::dtype dtype = array.dtype();
  if ((array.flags() & dense) != dense || dtype.byteorder() == '>' || array.ndim() > Shape::max_rank)
    return std::nullopt;
  for (const auto& [number, format] : numpy_types) {
    if (dtype.num() == number) return format;
  }
  return std::nullopt;
}

/// The base of mpsnn.Image, since a Python class cannot export a buffer before Python 3.12.
struct ArrayBuffer {
  py::array array;
};

}  // namespace

py::object dtype_of(ChannelFormat format) {
  for (const auto& [number, own] : numpy_types) {
    if (own == format) return py::dtype(number);
  }
  fail("NumPy has no type for ", name(format));
}

Shape to_shape(const std::vector<int64_t>& sizes) { return {sizes.begin(), sizes.end()}; }

py::tuple to_python(const Shape& shape) { return py::cast(std::vector(shape.begin(), shape.end())); }

Tensor to_tensor(py::handle object) {
  const auto format = readable_format(object);
  if (!format) {
    if (const auto on_gpu = from_gpu_array(object, {.must_borrow = true})) return *on_gpu;
    throw py::type_error(text("expected a C-contiguous array of float32, float16, uint8 or uint16 with at most ",
                              Shape::max_rank, " axes"));
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  return {std::shared_ptr<void>(hold(array), const_cast<void*>(array.data())),
          Shape(array.shape(), array.shape() + array.ndim()), *format};
}

std::vector<Tensor> to_sources(const py::sequence& objects, const Network& network) {
  std::vector<Tensor> tensors;
  for (const py::object object : objects) {
    const size_t index = tensors.size();
    if (index == network.source_count)
      fail("expected ", index, index == 1 ? " array" : " arrays", ", got ", objects.size());
    const Network::Node& source = network.nodes[index];
    const auto format = readable_format(object);
    const bool is_half = format == ChannelFormat::float16 && source.declared.layout != Layout::labels;
    if (format && (format == ChannelFormat::float32 || is_half || format == source.format)) {
      tensors.push_back(to_tensor(object));
      continue;
    }
    const GpuReading reading{.takes_halves = source.declared.layout != Layout::labels, .declared = source.format};
    if (const auto on_gpu =
            blaming([&] { return network.name_of(index); }, [&] { return from_gpu_array(object, reading); })) {
      tensors.push_back(*on_gpu);
      continue;
    }
    const auto convert = py::module_::import("mpsnn._arrays").attr("as_source");
    tensors.push_back(
        to_tensor(convert(object, network.name_of(index), to_python(source.description.attributes.at("layout")),
                          source.format ? name(*source.format) : "")));
  }
  return tensors;
}

py::object to_python(const Tensor& tensor, bool writable) {
  return tensor.space() && writable ? to_gpu_array(tensor) : to_numpy(tensor, writable);
}

py::object to_numpy(const Tensor& tensor, bool writable) {
  const Tensor on_host = tensor.on_host();
  const py::capsule owner(new std::shared_ptr<void>(on_host.memory()),
                          [](void* memory) { delete static_cast<std::shared_ptr<void>*>(memory); });
  py::array array(py::dtype(dtype_of(tensor.format())), py::array::ShapeContainer(tensor.shape()), on_host.data(),
                  owner);
  if (!writable) py::detail::array_proxy(array.ptr())->flags &= ~py::detail::npy_api::NPY_ARRAY_WRITEABLE_;
  return array;
}

void bind_arrays(py::module_& module) {
  bind_dlpack(module);
  py::class_<ArrayBuffer>(module, "ArrayBuffer", py::buffer_protocol())
      .def(py::init<py::array>())
      .def_readonly("_array", &ArrayBuffer::array)
      .def_buffer([](ArrayBuffer& self) { return self.array.request(self.array.writeable()); });

  module.def("empty", [](const std::vector<int64_t>& shape, int format) {
    return to_python(Tensor::empty_pages(to_shape(shape), static_cast<ChannelFormat>(format)));
  });
  module.def("pixel_format", [](int format, int64_t channels) {
    return static_cast<int>(
        ImageDescriptor{.channel_format = static_cast<ChannelFormat>(format), .feature_channels = channels}
            .pixel_format());
  });
  module.def("unpack_binary_weights", [](const py::array_t<uint32_t, py::array::c_style>& words,
                                         const std::vector<int64_t>& shape) {
    return to_python(unpack_binary_weights({words.data(), static_cast<size_t>(words.size())}, to_shape(shape)));
  });
}

}  // namespace mpsnn::python
