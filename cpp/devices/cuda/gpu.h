#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "devices/cuda/libraries.h"
#include "mpsnn/tensor.h"

namespace mpsnn::cuda {

using Memory = std::shared_ptr<void>;

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

/// Hands out GPU or pinned memory, and keeps some of what comes back, since the driver's allocator is slow.
/// A block must come back only when no stream of ours uses it any more.
class Pool {
 public:
  enum class Kind { gpu, pinned };
  explicit Pool(Kind kind) : kind_(kind) {}
  Memory take(size_t bytes);

 private:
  static constexpr size_t max_spare_bytes = size_t{1} << 30;

  void* allocate(size_t bytes);
  void give_back(void* block, size_t bytes);
  void free(void* block) const;

  Kind kind_;
  std::mutex mutex_;
  std::multimap<size_t, void*> spare_;
  size_t spare_bytes_ = 0;
};

/// The first visible GPU, through the primary context that other libraries in the process use too.
class Gpu : public MemorySpace {
 public:
  Gpu();

  Tensor empty(const Shape& shape, ChannelFormat format);
  Tensor copy_to_host(const Tensor& tensor) const override;
  Tensor copy_within(const Tensor& tensor) const override;
  /// Makes our streams wait for other libraries, if one may still be using memory that it has given back.
  void wait_for_borrowers();

  /// Hopper has the tensor memory accelerator and the warpgroup products that kernels/tensor_core.cuh needs.
  bool is_hopper() const { return capability == 90; }

  CUcontext context;
  /// Such as 90, for compute capability 9.0.
  int capability;
  int multiprocessors;
  int driver_version;
  /// All runs share `compute`, which orders those that share an arena. Copies overlap with it.
  CUstream compute, upload, download;
  /// Graphs are recorded on `capture`, under `capture_mutex`.
  CUstream capture;
  std::mutex capture_mutex;
  Pool memory{Pool::Kind::gpu}, pinned{Pool::Kind::pinned};
  std::atomic<bool> has_returned_loans = false;
};

/// Throws if there is no GPU to use.
Gpu& gpu();

/// Makes the GPU's context this thread's for a while.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context = gpu().context) : is_pushed_(!api().cuCtxPushCurrent(context)) {}
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() {
    if (CUcontext popped; is_pushed_) api().cuCtxPopCurrent(&popped);
  }

 private:
  bool is_pushed_;
};

/// The point that a stream has reached when this is made.
class Event {
 public:
  explicit Event(CUstream stream, unsigned flags = CU_EVENT_DISABLE_TIMING);

  void wait() const { check(api().cuEventSynchronize(event_.get())); }
  void hold_up(CUstream stream) const { check(api().cuStreamWaitEvent(stream, event_.get(), 0)); }
  CUevent handle() const { return event_.get(); }

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// Copies between any two kinds of memory, in the stream's order.
inline void copy(void* to, const void* from, size_t bytes, CUstream stream) {
  if (bytes > 0) check(api().cuMemcpyAsync(address_of(to), address_of(from), bytes, stream));
}

}  // namespace mpsnn::cuda
