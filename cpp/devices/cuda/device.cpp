#include "devices/device.h"

#include "devices/cuda/lowering.h"
#include "devices/cuda/transfers.h"

namespace mpsnn::cuda {
namespace {

/// Held to fill or time a schedule. It guards the caches and the cuDNN handle, and keeps timings apart.
std::mutex compile_mutex;

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Program& program, bool optimize)
      : lowered_(program, optimize), recording_(lowered_.schedule.tasks) {}

  void run(Tensors inputs, Tensors outputs) const override { start(inputs, outputs)(); }

  std::function<void()> start(Tensors inputs, Tensors outputs) const override {
    return submit(inputs, outputs, [&] { recording_.launch(gpu().compute); });
  }

  std::vector<StepReport> steps() const override { return lowered_.steps; }

  std::vector<StepReport> profile(Tensors inputs, Tensors outputs) const override {
    std::vector<StepReport> reports = steps();
    std::lock_guard lock(compile_mutex);
    // No step overwrites what it reads, so each can be repeated.
    submit(inputs, outputs, [&] {
      const std::span tasks(lowered_.schedule.tasks);
      for (size_t index = 0, first = 0; index < reports.size(); first = lowered_.task_ends[index++]) {
        reports[index].seconds = time_tasks(tasks.subspan(first, lowered_.task_ends[index] - first));
      }
    })();
    return reports;
  }

 private:
  std::function<void()> submit(Tensors inputs, Tensors outputs, const std::function<void()>& launch) const {
    require_own_process();
    const ContextScope scope;
    const auto transfers = std::make_shared<Transfers>(inputs, outputs);
    std::vector<std::byte*> table;
    for (const auto& [is_output, index, offset] : lowered_.slots) {
      table.push_back((is_output ? transfers->outputs : transfers->inputs)[index] + offset);
    }

    // Runs share the arena and the table, so each goes onto the stream in one piece.
    std::lock_guard lock(mutex_);
    transfers->before_run();
    if (table != table_) {
      copy(reinterpret_cast<void*>(lowered_.table.address), table.data(), std::span(table).size_bytes(), gpu().compute);
      table_ = std::move(table);
    }
    launch();
    transfers->after_run();
    return [transfers] { transfers->finish(); };
  }

  Lowered lowered_;
  Recording recording_;
  mutable std::mutex mutex_;
  /// What the table on the GPU holds once the stream has caught up.
  mutable std::vector<std::byte*> table_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const GraphOptions& options) : optimize_(options.optimize) {}

  std::string name() const override { return "cuda"; }

  std::unique_ptr<Executable> compile(Program program) override {
    require_own_process();
    std::lock_guard lock(compile_mutex);
    const ContextScope scope;
    return std::make_unique<CudaExecutable>(program, optimize_);
  }

  /// Results stay on the GPU if any source came from there.
  Tensor allocate_result(const Shape& shape, ChannelFormat format, std::span<const Tensor> sources) override {
    const bool stays = std::ranges::count(sources, &gpu(), &Tensor::space) > 0;
    return stays ? gpu().empty(shape, format) : Tensor::empty(shape, format);
  }

  Tensor upload(const Tensor& source) override {
    require_own_process();
    return source.space() ? source : to_gpu(source);
  }

  Tensor allocate_state(const Shape& shape) override { return gpu().empty(shape, ChannelFormat::float32); }

 private:
  bool optimize_;
};

std::string why_unavailable() try {
  require_own_process();
  gpu();
  return {};
} catch (const std::exception& error) {
  return error.what();
}

std::shared_ptr<Device> make(const GraphOptions& options) { return std::make_shared<CudaDevice>(options); }

}  // namespace

const Backend backend{why_unavailable, make};

}  // namespace mpsnn::cuda
