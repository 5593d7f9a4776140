#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "mpsnn/shape.h"

namespace mpsnn {

/// How one element is stored. The numbers are MPS's; bfloat16 is ours.
enum class ChannelFormat { unorm8 = 1, unorm16 = 2, float16 = 3, float32 = 4, bfloat16 = 16 };

size_t element_size(ChannelFormat format);
std::string_view name(ChannelFormat format);

class Tensor;

/// Memory that the host cannot address, such as a discrete GPU's.
class MemorySpace {
 public:
  virtual ~MemorySpace() = default;
  virtual Tensor copy_to_host(const Tensor& tensor) const = 0;
  virtual Tensor copy_within(const Tensor& tensor) const = 0;
};

/// A handle to a dense, row-major array. Copies of the handle share the elements.
class Tensor {
 public:
  /// Metal wraps memory without copying only in whole pages, which are 16 KiB on Apple silicon.
  static constexpr size_t page_size = 16384;

  Tensor() = default;
  /// Wraps `memory`, which lives in `space`, or on the host if that is null.
  Tensor(std::shared_ptr<void> memory, const Shape& shape, ChannelFormat format, const MemorySpace* space = nullptr);

  /// Uninitialized host memory. From one page up, it starts and ends on page boundaries.
  static Tensor empty(const Shape& shape, ChannelFormat format = ChannelFormat::float32);
  /// Like empty(), and in whole pages however small it is.
  static Tensor empty_pages(const Shape& shape, ChannelFormat format = ChannelFormat::float32);
  static Tensor filled(const Shape& shape, float value);
  static Tensor copy_of(std::span<const float> values, const Shape& shape);
  /// Refers to the caller's memory, which must outlive every use of the tensor.
  static Tensor borrow(const void* data, const Shape& shape, ChannelFormat format = ChannelFormat::float32);

  explicit operator bool() const { return memory_ != nullptr; }
  const Shape& shape() const { return shape_; }
  ChannelFormat format() const { return format_; }
  const MemorySpace* space() const { return space_; }
  size_t bytes() const { return static_cast<size_t>(elements_) * element_size(format_); }
  void* data() const { return memory_.get(); }
  const std::shared_ptr<void>& memory() const { return memory_; }
  /// The elements of a float32 tensor on the host.
  std::span<float> floats() const;

  /// The same elements under another shape.
  Tensor reshaped(const Shape& shape) const;
  /// This tensor if it is on the host, otherwise a copy there.
  Tensor on_host() const;
  /// A copy on the host that owns its elements.
  Tensor clone() const;
  /// A copy that owns its elements, in the memory where this one lies.
  Tensor clone_within() const { return space_ ? space_->copy_within(*this) : clone(); }

 private:
  std::shared_ptr<void> memory_;
  Shape shape_;
  int64_t elements_ = 0;
  ChannelFormat format_ = ChannelFormat::float32;
  const MemorySpace* space_ = nullptr;
};

}  // namespace mpsnn
