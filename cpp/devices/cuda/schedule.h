#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "devices/cuda/kernel.h"

namespace mpsnn::cuda {

/// An array in GPU memory, as a kernel sees it.
struct Array {
  /// Marks an address at which the array's own address is found. That is how one recorded graph serves whatever
  /// memory its caller passes. Only our kernels can follow it.
  static constexpr uint64_t indirect = uint64_t{1} << 63;
  /// Of every allocation, and of the caller's arrays, in bytes.
  static constexpr int64_t base_alignment = 16;

  uint64_t address = 0;
  Shape shape;
  ChannelFormat format = ChannelFormat::float32;
  /// The elements from one pixel to the next.
  int64_t pitch = 1;
  /// Where it lies for the purpose of ordering tasks: the address itself, unless that is indirect.
  uint64_t position = 0;
  bool is_external = false;
  bool is_constant = false;
  /// Arrays with the same version hold the same elements.
  uint64_t version = 0;

  int64_t channels() const { return shape.rank() > 0 ? shape[-1] : 1; }
  int64_t pixels() const { return shape.elements() / channels(); }
  bool is_dense() const { return pitch == channels(); }
  /// From the first element to just past the last.
  int64_t span() const { return (pixels() - 1) * pitch + channels(); }
  int64_t bytes() const { return span() * static_cast<int64_t>(element_size(format)); }
  Shape strides() const;
  /// Whether `width` elements can be moved at once from any multiple of `width`.
  bool is_aligned(int64_t width) const;
  /// The most channels, up to 8, that can be moved at once in every pixel.
  int64_t vector_width() const;
  /// The same dense memory under another shape.
  Array reshaped(const Shape& other) const;
};

/// Whether any array of one list shares memory with one of the other.
bool overlap(const std::vector<Array>& first, const std::vector<Array>& second);

/// One launch, or one call of a library, with the memory that it touches.
struct Task {
  std::function<void(CUstream)> launch;
  std::vector<Array> reads, writes;
  /// Whether it fills a derived array.
  bool is_preparation = false;
};

/// Tasks that have been recorded as a CUDA graph.
class Recording {
 public:
  /// Tasks keep their order where they share memory, and otherwise overlap.
  explicit Recording(std::span<const Task> tasks);
  void launch(CUstream stream) const { check(api().cuGraphLaunch(graph_.get(), stream)); }

 private:
  std::shared_ptr<CUgraphExec_st> graph_;
};

/// The seconds that the tasks take, as the least of a few tries.
double time_tasks(std::span<const Task> tasks);

/// The tasks of a run, and the memory that they own. Only one thread at a time may fill schedules.
class Schedule {
 public:
  Schedule() = default;
  Schedule(const Schedule&) = delete;
  ~Schedule();

  /// Memory of its own, which holds zeros until it is written.
  Array allocate(const Shape& shape, ChannelFormat format);
  /// Memory that later steps use again. Steps in different lanes share none, so they can overlap.
  Array scratch(const Shape& shape, ChannelFormat format);
  void begin_step(int lane);
  /// A copy of host memory, shared by all schedules that name the same version.
  Array constant(const Tensor& tensor, uint64_t version);
  /// An array that `fill` computes from `origins` by adding tasks. `recipe` names the computation, which is done once
  /// in each run, or once for all if the origins are constant.
  Array derived(const std::vector<Array>& origins, const std::string& recipe, const Shape& shape, ChannelFormat format,
                const std::function<void(const Array&)>& fill);

  /// Adds a kernel from kernels/. Its arguments are the tensor maps, then the addresses of `reads` and `writes`.
  void add(const Source& source, const Grid& grid, std::vector<Array> reads, std::vector<Array> writes,
           std::span<const CUtensorMap> maps = {});
  void add(Task task) { tasks.push_back(std::move(task)); }
  /// Waits for the compiler, and computes the derived constants.
  void finish();

  std::vector<Task> tasks;

 private:
  struct Scratch {
    Array array;
    int lane;
    bool is_taken;
  };

  /// The array of this version, and whether it is new.
  std::pair<Array, bool> shared(uint64_t version, const Shape& shape, ChannelFormat format);

  std::vector<Memory> memory_;
  std::vector<Scratch> scratch_;
  int lane_ = 0;
  std::unordered_map<uint64_t, Array> derived_;
  std::vector<Task> setup_;
  std::vector<Kernel> kernels_;
};

using NamedArrays = std::vector<std::pair<std::string_view, Array>>;
/// Starts a kernel's source: `Index` and `Count` are the narrowest integers that can count within these arrays, and
/// each name that is not empty is the type through which the kernel reads or writes that array.
Source source_for(const NamedArrays& arrays);

}  // namespace mpsnn::cuda
