#pragma once

#include <string_view>

#include "mpsnn/tensor.h"

// What the bindings need to exchange GPU memory with other libraries. It needs no CUDA header.

namespace mpsnn::cuda {

/// The CUDA stream in whose order a lent array must be ready.
uintptr_t consumer_stream();
/// A tensor over dense memory that another library lends.
Tensor adopt(std::shared_ptr<void> memory, const Shape& shape, ChannelFormat format);

/// A dense copy of a strided array in GPU memory. `element` is a C++ arithmetic type or the name of a 16-bit float
/// format. Integers become a unorm format's codes, or else their values.
Tensor convert(const void* data, const Shape& shape, const Shape& strides, std::string_view element,
               ChannelFormat format);

/// A tensor's memory for another library, which may still have work queued on it when it lets go.
std::shared_ptr<void> lend(const Tensor& tensor);

}  // namespace mpsnn::cuda
