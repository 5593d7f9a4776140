// A device that takes the name "mps" and computes the lowered program on the CPU. It tests the lowering by itself.

#include "devices/device.h"
#include "devices/mps/lowering.h"

namespace mpsnn::mps {
namespace {

class LoweredOnCpu final : public Device {
 public:
  explicit LoweredOnCpu(const GraphOptions& options)
      : optimize_(options.optimize), cpu_(cpu::backend.make({.threads = 1, .optimize = false})) {}

  std::string name() const override { return "mps"; }
  std::unique_ptr<Executable> compile(Program program) override {
    return cpu_->compile(lower(std::move(program), optimize_));
  }

 private:
  const bool optimize_;
  const std::shared_ptr<Device> cpu_;
};

}  // namespace

const Backend backend{
    [] { return std::string(); },
    [](const GraphOptions& options) -> std::shared_ptr<Device> { return std::make_shared<LoweredOnCpu>(options); }};

}  // namespace mpsnn::mps
