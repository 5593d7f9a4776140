#include "mpsnn/tensor.h"

#include <cstring>

#include "core/memory.h"
#include "core/text.h"

namespace mpsnn {

size_t element_size(ChannelFormat format) {
  return format == ChannelFormat::float32 ? 4 : format == ChannelFormat::unorm8 ? 1 : 2;
}

std::string_view name(ChannelFormat format) {
  switch (format) {
    case ChannelFormat::unorm8: return "unorm8";
    case ChannelFormat::unorm16: return "unorm16";
    case ChannelFormat::float16: return "float16";
    case ChannelFormat::float32: return "float32";
    case ChannelFormat::bfloat16: return "bfloat16";
  }
  fail("unknown channel format ", static_cast<int>(format));
}

Tensor::Tensor(std::shared_ptr<void> memory, const Shape& shape, ChannelFormat format, const MemorySpace* space)
    : memory_(std::move(memory)), shape_(shape), elements_(shape.elements()), format_(format), space_(space) {
  if (!memory_ && elements_ > 0) fail("a tensor of shape ", shape, " needs memory, got a null pointer");
}

Tensor Tensor::empty(const Shape& shape, ChannelFormat format) {
  return {allocate(shape.elements() * element_size(format)), shape, format};
}

Tensor Tensor::empty_pages(const Shape& shape, ChannelFormat format) {
  return {allocate(std::max<size_t>(shape.elements() * element_size(format), page_size)), shape, format};
}

Tensor Tensor::filled(const Shape& shape, float value) {
  Tensor tensor = empty(shape);
  std::ranges::fill(tensor.floats(), value);
  return tensor;
}

Tensor Tensor::copy_of(std::span<const float> values, const Shape& shape) {
  if (std::ssize(values) != shape.elements()) {
    fail("the shape ", shape, " holds ", shape.elements(), " values, got ", values.size());
  }
  return borrow(values.data(), shape).clone();
}

Tensor Tensor::borrow(const void* data, const Shape& shape, ChannelFormat format) {
  return {std::shared_ptr<void>(std::shared_ptr<void>(), const_cast<void*>(data)), shape, format};
}

std::span<float> Tensor::floats() const {
  if (format_ != ChannelFormat::float32) fail("expected a float32 tensor, got ", name(format_));
  if (space_) fail("expected a tensor on the host, got one in a device's memory");
  return {static_cast<float*>(data()), static_cast<size_t>(elements_)};
}

Tensor Tensor::reshaped(const Shape& shape) const {
  if (shape.elements() != elements_) fail("cannot reshape ", shape_, " to ", shape);
  return {memory_, shape, format_, space_};
}

Tensor Tensor::on_host() const { return space_ ? space_->copy_to_host(*this) : *this; }

Tensor Tensor::clone() const {
  if (space_) return on_host();
  Tensor copy = empty(shape_, format_);
  if (elements_ > 0) std::memcpy(copy.data(), data(), bytes());
  return copy;
}

}  // namespace mpsnn
