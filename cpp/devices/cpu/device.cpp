#include "devices/device.h"

#include "core/brief_lock.h"
#include "core/memory.h"
#include "core/text.h"
#include "devices/cpu/rewrites.h"
#include "devices/cpu/schedule.h"
#include "devices/cpu/tiling.h"
#include "passes/passes.h"

namespace mpsnn::cpu {
namespace {

/// Working memory that all of a graph's executables share: one block for each run that is under way.
class Workspaces {
 public:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  Block take(size_t bytes) {
    Block block;
    if (const auto lock = brief_lock(); !idle_.empty()) {
      block = std::move(idle_.back());
      idle_.pop_back();
    }
    if (block.bytes >= bytes) return block;
    block.memory.reset();
    return {allocate(bytes), bytes};
  }

  void give_back(Block block) {
    const auto lock = brief_lock();
    idle_.push_back(std::move(block));
  }

 private:
  std::vector<Block> idle_;
};

/// The last few large results, whose memory serves again once the caller has let go of it. Fresh memory would cost a
/// page fault and a clearing of every page on each run.
class RecentResults {
 public:
  Tensor take(const Shape& shape, ChannelFormat format) {
    const size_t bytes = shape.elements() * element_size(format);
    if (bytes < least_bytes || bytes > most_bytes) return Tensor::empty(shape, format);
    {
      const auto lock = brief_lock();
      for (const Tensor& result : results_) {
        if (result.bytes() != bytes || result.memory().use_count() != 1) continue;
        std::atomic_thread_fence(std::memory_order_acquire);
        return {result.memory(), shape, format};
      }
    }
    Tensor fresh = Tensor::empty(shape, format), oldest = fresh;
    const auto lock = brief_lock();
    std::swap(oldest, results_[taken_++ % results_.size()]);
    return fresh;
  }

 private:
  static constexpr size_t least_bytes = 1 << 20, most_bytes = 128 << 20;

  std::array<Tensor, 4> results_;
  size_t taken_ = 0;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Program& program, const Target& target, std::shared_ptr<Workspaces> workspaces)
      : target_(target), schedule_(program, target), workspaces_(std::move(workspaces)), floats_(schedule_.floats()) {
    // Kernels read and write float32, so arguments in other formats pass through the workspace.
    for (const auto* arguments : {&program.inputs, &program.outputs}) {
      for (const ValueId argument : *arguments) {
        const ValueInfo& value = program.values[argument];
        staging_.push_back(value.format == ChannelFormat::float32 ? -1 : floats_);
        if (staging_.back() >= 0) floats_ += aligned(value.shape.elements());
      }
    }
    require_memory(static_cast<double>(floats_) * sizeof(float));
  }

  void run(Tensors inputs, Tensors outputs) const override { execute(inputs, outputs, {}); }
  std::vector<StepReport> steps() const override { return schedule_.reports(); }

  std::vector<StepReport> profile(Tensors inputs, Tensors outputs) const override {
    std::vector<StepReport> reports = steps();
    std::vector<std::atomic<int64_t>> nanoseconds(reports.size());
    execute(inputs, outputs, {nanoseconds});
    for (size_t index = 0; index < reports.size(); ++index)
      reports[index].seconds = static_cast<double>(nanoseconds[index]) * 1e-9;
    return reports;
  }

 private:
  void execute(Tensors inputs, Tensors outputs, Clock clock) const {
    Workspaces::Block block = workspaces_->take(floats_ * sizeof(float));
    float* const memory = static_cast<float*>(block.memory.get());
    float** const arguments = schedule_.arguments(memory);
    std::vector<Tensor> downloads;
    for (size_t index = 0; index < staging_.size(); ++index) {
      const bool is_input = index < inputs.size();
      const Tensor* tensor = is_input ? &inputs[index] : &outputs[index - inputs.size()];
      if (tensor->space() && !is_input) fail("out is in GPU memory, but the graph runs on the cpu");
      if (tensor->space()) tensor = &downloads.emplace_back(tensor->on_host());
      arguments[index] = staging_[index] < 0 ? static_cast<float*>(tensor->data()) : memory + staging_[index];
      if (is_input && staging_[index] >= 0) convert(*tensor, arguments[index], true);
    }
    schedule_.run(memory, clock);
    for (size_t index = inputs.size(); index < staging_.size(); ++index) {
      if (staging_[index] >= 0) convert(outputs[index - inputs.size()], arguments[index], false);
    }
    workspaces_->give_back(std::move(block));
  }

  void convert(const Tensor& tensor, float* floats, bool widens) const {
    const Split tasks = Split::among(target_.threads, tensor.shape().elements(), 4 * elements_per_task);
    parallel_for(target_.threads, tasks.count, [&](int64_t task, int) {
      void* const stored = static_cast<char*>(tensor.data()) + tasks.start(task) * element_size(tensor.format());
      widens ? target_.kernels->widen(tensor.format(), stored, floats + tasks.start(task), tasks.size(task))
             : target_.kernels->narrow(tensor.format(), floats + tasks.start(task), stored, tasks.size(task));
    });
  }

  Target target_;
  Schedule schedule_;
  std::shared_ptr<Workspaces> workspaces_;
  int64_t floats_;
  /// For each input and then each output, where its float32 copy lies, or -1.
  std::vector<int64_t> staging_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const GraphOptions& options)
      : target_{&select_kernels(), options.threads > 0 ? options.threads : available_cores(), options.optimize} {}

  std::string name() const override { return "cpu"; }

  std::unique_ptr<Executable> compile(Program program) override {
    // Decomposing can build tables as long as an image's sides, so a hopeless size is refused first.
    for (const ValueInfo& value : program.values)
      require_memory(static_cast<double>(value.shape.elements()) * sizeof(float));
    program = decompose(std::move(program),
                        [&](const Program&, const Step& step) { return target_.optimize && step.op.as<Softmax>(); });
    Slabs slabs;
    Target target = target_;
    target.slabs = &slabs;
    return std::make_unique<CpuExecutable>(target.optimize ? optimized(program) : fuse_elementwise(program, false),
                                           target, workspaces_);
  }

  Tensor allocate_result(const Shape& shape, ChannelFormat format, std::span<const Tensor>) override {
    return results_.take(shape, format);
  }

 private:
  Program optimized(const Program& primitives) const {
    Program program = fuse_convolutions(rewrite_for_cpu(primitives, target_), [](const Formula&) { return true; });
    program = fuse_elementwise(program, true);
    program = recompute_for_backward(program, target_);
    program = tile_channels(tile_batches(program, target_), target_);
    return tile_rows(program, target_);
  }

  Target target_;
  std::shared_ptr<Workspaces> workspaces_ = std::make_shared<Workspaces>();
  RecentResults results_;
};

}  // namespace

const Backend backend{
    [] { return std::string(); },
    [](const GraphOptions& options) -> std::shared_ptr<Device> { return std::make_shared<CpuDevice>(options); }};

}  // namespace mpsnn::cpu
