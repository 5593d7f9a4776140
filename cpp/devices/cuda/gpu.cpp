#include "devices/cuda/gpu.h"

#include <utility>

#include "core/integers.h"
#include "core/text.h"

namespace mpsnn::cuda {

Memory Pool::take(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  std::unique_lock lock(mutex_);
  const auto spare = spare_.extract(bytes);
  if (spare) spare_bytes_ -= bytes;
  void* block = spare ? spare.mapped() : allocate(bytes);
  lock.unlock();
  return {block, [this, bytes](void* returned) { give_back(returned, bytes); }};
}

void* Pool::allocate(size_t bytes) {
  const ContextScope scope;
  void* block = nullptr;
  const auto attempt = [&] {
    return kind_ == Kind::pinned ? api().cuMemAllocHost(&block, bytes)
                                 : api().cuMemAlloc(reinterpret_cast<CUdeviceptr*>(&block), bytes);
  };
  CUresult status = attempt();
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    for (const auto& [size, spare] : std::exchange(spare_, {})) free(spare);
    spare_bytes_ = 0;
    status = attempt();
  }
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    throw OutOfMemory(text("cannot allocate ", bytes, " bytes of ", kind_ == Kind::gpu ? "GPU" : "pinned", " memory"));
  }
  check(status);
  return block;
}

void Pool::give_back(void* block, size_t bytes) {
  if (bytes > max_spare_bytes) return free(block);
  std::lock_guard lock(mutex_);
  while (spare_bytes_ + bytes > max_spare_bytes) {
    const auto largest = spare_.extract(std::prev(spare_.end()));
    spare_bytes_ -= largest.key();
    free(largest.mapped());
  }
  spare_.emplace(bytes, block);
  spare_bytes_ += bytes;
}

void Pool::free(void* block) const {
  const ContextScope scope;
  kind_ == Kind::pinned ? api().cuMemFreeHost(block) : api().cuMemFree(address_of(block));
}

Gpu::Gpu() {
  check(api().cuInit(0));
  check(api().cuDriverGetVersion(&driver_version));
  if (driver_version < 13000) fail("it needs an NVIDIA driver for CUDA 13, got one for CUDA ", driver_version / 1000);
  CUdevice device;
  check(api().cuDeviceGet(&device, 0));
  const auto attribute = [&](CUdevice_attribute which) {
    int value;
    check(api().cuDeviceGetAttribute(&value, which, device));
    return value;
  };
  capability = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (capability < 80) fail("it needs compute capability 8.0, got ", capability / 10, '.', capability % 10);
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  check(api().cuDevicePrimaryCtxRetain(&context, device));
  const ContextScope scope(context);
  for (CUstream* stream : {&compute, &upload, &download, &capture}) {
    check(api().cuStreamCreate(stream, CU_STREAM_NON_BLOCKING));
  }
}

Tensor Gpu::empty(const Shape& shape, ChannelFormat format) {
  return {memory.take(shape.elements() * element_size(format)), shape, format, this};
}

Tensor Gpu::copy_to_host(const Tensor& tensor) const {
  const ContextScope scope;
  const Tensor result = Tensor::empty(tensor.shape(), tensor.format());
  // Another library's array is ready only in the order of this stream.
  copy(result.data(), tensor.data(), tensor.bytes(), compute);
  Event(compute).wait();
  return result;
}

Tensor Gpu::copy_within(const Tensor& tensor) const {
  const ContextScope scope;
  const Tensor result = gpu().empty(tensor.shape(), tensor.format());
  gpu().wait_for_borrowers();
  copy(result.data(), tensor.data(), tensor.bytes(), compute);
  Event(compute).wait();
  return result;
}

void Gpu::wait_for_borrowers() {
  if (!has_returned_loans) return;
  // The borrower's stream may be gone by now, so this waits for the whole context, which would spoil a capture.
  std::lock_guard lock(capture_mutex);
  has_returned_loans = false;
  const Event everything(compute);
  check(api().cuCtxRecordEvent(context, everything.handle()));
  everything.hold_up(compute);
  everything.hold_up(upload);
}

Gpu& gpu() {
  // Never destroyed: arrays can outlive static objects, and the driver cleans up at exit.
  static Gpu* const instance = new Gpu;
  return *instance;
}

Event::Event(CUstream stream, unsigned flags) {
  CUevent event;
  check(api().cuEventCreate(&event, flags));
  event_.reset(event, api().cuEventDestroy);
  check(api().cuEventRecord(event, stream));
}

}  // namespace mpsnn::cuda
