#include "bindings/dlpack.h"

#include "core/text.h"
#include "devices/cuda/interop.h"

namespace mpsnn::python {
namespace {

// DLPack's unversioned ABI, which every producer and consumer speaks.
enum DeviceType : int32_t { on_cpu = 1, on_cuda = 2, on_cuda_managed = 13 };
enum TypeCode : uint8_t { signed_code = 0, unsigned_code = 1, float_code = 2, bfloat_code = 4, bool_code = 6 };
constexpr const char* capsule_name = "dltensor";

struct ManagedTensor {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
  void* context;
  void (*deleter)(ManagedTensor*);
};

struct ElementType {
  uint8_t code, bits;
  /// As cuda::convert() takes it.
  const char* name;
  std::optional<ChannelFormat> format = {};
};

[[maybe_unused]] constexpr ElementType element_types[] = {{float_code, 32, "float", ChannelFormat::float32},
                                                          {float_code, 16, "float16", ChannelFormat::float16},
                                                          {bfloat_code, 16, "bfloat16", ChannelFormat::bfloat16},
                                                          {unsigned_code, 8, "unsigned char", ChannelFormat::unorm8},
                                                          {unsigned_code, 16, "unsigned short", ChannelFormat::unorm16},
                                                          {float_code, 64, "double"},
                                                          {bool_code, 8, "bool"},
                                                          {signed_code, 8, "signed char"},
                                                          {signed_code, 16, "short"},
                                                          {signed_code, 32, "int"},
                                                          {signed_code, 64, "int64_t"},
                                                          {unsigned_code, 32, "unsigned"},
                                                          {unsigned_code, 64, "uint64_t"}};

/// A result that has stayed on the GPU. It is complete by the time that Python has it, so any stream may read it.
struct GpuArray {
  Tensor tensor;
};

const ManagedTensor* contents(const py::capsule& capsule) {
  const void* array = PyCapsule_GetPointer(capsule.ptr(), capsule_name);
  if (!array) throw py::error_already_set();
  return static_cast<const ManagedTensor*>(array);
}

#ifdef MPSNN_WITH_CUDA

py::capsule to_capsule(const Tensor& shared, bool copies) {
  struct Loan {
    ManagedTensor managed;
    Shape shape, strides;
    std::shared_ptr<void> memory;
  };
  const Tensor tensor = copies ? shared.clone_within() : shared;
  const auto type = std::ranges::find(element_types, tensor.format(), &ElementType::format);
  auto* loan = new Loan{{}, tensor.shape(), tensor.shape().strides(), cuda::lend(tensor)};
  loan->managed = {tensor.data(),
                   on_cuda,
                   0,
                   loan->shape.rank(),
                   type->code,
                   type->bits,
                   1,
                   loan->shape.begin(),
                   loan->strides.begin(),
                   0,
                   loan,
                   [](ManagedTensor* self) { delete static_cast<Loan*>(self->context); }};
  return py::capsule(&loan->managed, capsule_name, [](PyObject* capsule) {
    // A consumer renames the capsule when it takes over the duty to call the deleter.
    if (!PyCapsule_IsValid(capsule, capsule_name)) return;
    auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, capsule_name));
    managed->deleter(managed);
  });
}

std::optional<py::capsule> borrow(py::handle object) {
  if (!py::hasattr(object, "__dlpack_device__")) return std::nullopt;
  const auto [device, number] = object.attr("__dlpack_device__")().cast<std::pair<int, int>>();
  if (device != on_cuda && device != on_cuda_managed) return std::nullopt;
  if (number != 0) fail("the array is on GPU ", number, ", but mpsnn uses GPU 0; see CUDA_VISIBLE_DEVICES");
  return py::capsule(object.attr("__dlpack__")(py::arg("stream") = cuda::consumer_stream()));
}

std::optional<Tensor> read(const py::capsule& capsule, const GpuReading& reading) {
  const ManagedTensor* array = contents(capsule);
  const auto type = std::ranges::find_if(element_types, [&](const ElementType& known) {
    return known.code == array->code && known.bits == array->bits && array->lanes == 1;
  });
  if (type == std::end(element_types)) throw py::type_error("expected a GPU array of booleans, integers or floats");
  if (array->rank > Shape::max_rank) fail("an array has at most ", Shape::max_rank, " axes, got ", array->rank);
  const Shape shape(array->shape, array->shape + array->rank), dense = shape.strides();
  const Shape strides = array->strides ? Shape(array->strides, array->strides + array->rank) : dense;
  bool is_dense = true;
  for (int axis = 0; axis < shape.rank(); ++axis) is_dense &= shape[axis] == 1 || strides[axis] == dense[axis];

  const bool is_float = type->code == float_code || type->code == bfloat_code;
  const bool keeps_type = type->format && (is_float ? reading.takes_halves : type->format == reading.declared);
  void* data = static_cast<std::byte*>(array->data) + array->byte_offset;
  // The capsule keeps its name, so it frees the array when the last tensor lets go of it.
  if (is_dense && type->format && (keeps_type || type->format == ChannelFormat::float32 || reading.must_borrow)) {
    return cuda::adopt({hold(capsule), data}, shape, *type->format);
  }
  if (reading.must_borrow) throw py::type_error("expected a C-contiguous GPU array with the result's dtype");
  // Other integers for a unorm source need their range checked, which the host does.
  const bool is_unorm = reading.declared == ChannelFormat::unorm8 || reading.declared == ChannelFormat::unorm16;
  if (is_unorm && !keeps_type && !is_float && type->code != bool_code) return std::nullopt;
  const ChannelFormat format = keeps_type ? *type->format : ChannelFormat::float32;
  return without_gil([&] { return cuda::convert(data, shape, strides, type->name, format); });
}

#else

// Without the device there are no GPU results, and NumPy refuses other libraries' GPU arrays.
py::capsule to_capsule(const Tensor&, bool) { return {}; }
std::optional<py::capsule> borrow(py::handle) { return std::nullopt; }
std::optional<Tensor> read(const py::capsule&, const GpuReading&) { return std::nullopt; }

#endif

/// A NumPy array, or None if the object is not a GPU array. It passes through float32, and keeps its kind of number.
py::object copy_from_gpu(py::handle object) {
  const auto capsule = borrow(object);
  if (!capsule) return py::none();
  const py::object values = to_numpy(*read(*capsule, {.takes_halves = false}));
  const ManagedTensor& array = *contents(*capsule);
  if (array.code == bfloat_code || array.code == bool_code) return values;
  return values.attr("astype")(text("iuf"[array.code], array.bits / 8), py::arg("copy") = false);
}

py::object export_array(const GpuArray& self, const py::object& /*stream*/, const py::object& max_version,
                        std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  if (device && device->first == on_cpu && copy != false) {
    return to_numpy(self.tensor).attr("__dlpack__")(py::arg("max_version") = max_version);
  }
  if (!device || *device == std::pair<int, int>(on_cuda, 0)) return to_capsule(self.tensor, copy == true);
  throw py::buffer_error("the array is on GPU 0, and cannot be shared with another device");
}

}  // namespace

std::optional<Tensor> from_gpu_array(py::handle object, const GpuReading& reading) {
  const auto capsule = borrow(object);
  return capsule ? read(*capsule, reading) : std::nullopt;
}

py::object to_gpu_array(const Tensor& tensor) { return py::cast(GpuArray{tensor}); }

void bind_dlpack(py::module_& module) {
  using Self = const GpuArray&;
  const auto none = py::none();
  py::class_<GpuArray>(module, "GpuArray",
                       "A result in GPU memory. torch.from_dlpack() and its like share it; numpy() copies it.")
      .def_property_readonly("shape", [](Self self) { return to_python(self.tensor.shape()); })
      .def_property_readonly("dtype", [](Self self) { return dtype_of(self.tensor.format()); })
      .def("numpy", [](Self self) { return to_numpy(self.tensor); })
      .def(
          "__array__",
          [](Self self, const py::object& /*dtype*/, std::optional<bool> copy) {
            if (copy == false) fail("a GPU array cannot become a NumPy array without a copy");
            return to_numpy(self.tensor);
          },
          py::arg("dtype") = none, py::arg("copy") = none)
      .def("__dlpack__", export_array, py::kw_only(), py::arg("stream") = none, py::arg("max_version") = none,
           py::arg("dl_device") = none, py::arg("copy") = none)
      .def("__dlpack_device__", [](Self) { return std::pair<int, int>(on_cuda, 0); })
      .def("__repr__",
           [](Self self) { return text("<GpuArray ", self.tensor.shape(), ' ', name(self.tensor.format()), '>'); });

  module.def("copy_from_gpu", copy_from_gpu);
}

}  // namespace mpsnn::python
