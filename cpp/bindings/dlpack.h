#pragma once

#include <optional>

#include "bindings/bindings.h"

// GPU arrays pass between mpsnn and other libraries by DLPack, without a copy.

namespace mpsnn::python {

/// What the core should make of a GPU array.
struct GpuReading {
  /// With this, the array is used where it lies or refused.
  bool must_borrow = false;
  bool takes_halves = true;
  std::optional<ChannelFormat> declared = {};
};

/// The object as a tensor, if it is an array in GPU memory that can stay there.
std::optional<Tensor> from_gpu_array(py::handle object, const GpuReading& reading);
py::object to_gpu_array(const Tensor& tensor);
void bind_dlpack(py::module_& module);

/// In arrays.cpp.
py::object to_numpy(const Tensor& tensor, bool writable = true);
py::object dtype_of(ChannelFormat format);

}  // namespace mpsnn::python
