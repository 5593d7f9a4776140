#include "devices/cuda/interop.h"

#include "devices/cuda/schedule.h"

namespace mpsnn::cuda {

uintptr_t consumer_stream() { return reinterpret_cast<uintptr_t>(gpu().compute); }

Tensor adopt(std::shared_ptr<void> memory, const Shape& shape, ChannelFormat format) {
  return {std::move(memory), shape, format, &gpu()};
}

Tensor convert(const void* data, const Shape& shape, const Shape& strides, std::string_view element,
               ChannelFormat format) {
  const ContextScope scope;
  const Tensor result = gpu().empty(shape, format);
  if (shape.elements() == 0) return result;
  struct {
    const void* source;
    void* result;
    int64_t count, sizes[Shape::max_rank], strides[Shape::max_rank];
  } arguments{data, result.data(), shape.elements(), {}, {}};
  std::ranges::copy(shape, arguments.sizes);
  std::ranges::copy(strides, arguments.strides);

  Source source;
  source.constant("rank", shape.rank()).constant("max_rank", Shape::max_rank);
  source.line("constexpr auto format = ", literal(format), ";\n#define ELEMENT ", element).include("convert.cuh");
  gpu().wait_for_borrowers();
  Kernel(source, Grid::covering(shape.elements())).launch(&arguments, gpu().compute);
  Event(gpu().compute).wait();
  return result;
}

std::shared_ptr<void> lend(const Tensor& tensor) {
  return {tensor.data(), [tensor](void*) { gpu().has_returned_loans = true; }};
}

}  // namespace mpsnn::cuda
