#include "core/memory.h"
#include "devices/mps/executable.h"
#include "devices/mps/lowering.h"

namespace mpsnn::mps {
namespace {

/// Made by the first program that needs it, so that if Metal rejects our kernels, "auto" can say so.
std::shared_ptr<const Context> default_context() {
  // Never destroyed: other threads may still be running when the process exits.
  static const auto* const context = new auto(std::make_shared<const Context>(MTLCreateSystemDefaultDevice()));
  return *context;
}

class MetalDevice final : public Device {
 public:
  MetalDevice(std::shared_ptr<const Context> context, const GraphOptions& options, Boundary boundary)
      : context_(std::move(context)), optimize_(options.optimize), boundary_(boundary) {}

  std::string name() const override { return "mps"; }

  std::unique_ptr<Executable> compile(Program program) override {
    // Metal allocates lazily, and MPS aborts if that fails.
    for (const ValueInfo& value : program.values) {
      require_memory(static_cast<double>(value.shape.elements()) * element_size(value.format));
    }
    Schedule schedule = make_schedule(lower(std::move(program), optimize_), boundary_);
    std::unique_ptr<Executable> executable;
    in_pool([&] {
      executable = std::make_unique<MetalExecutable>(context_ ? context_ : default_context(), std::move(schedule));
    });
    return executable;
  }

  // Metal can wrap whole pages, so the GPU writes these in place and the host reads them only when asked to.
  Tensor allocate_result(const Shape& shape, ChannelFormat format, std::span<const Tensor>) override {
    return Tensor::empty_pages(shape, format);
  }
  Tensor allocate_state(const Shape& shape) override { return Tensor::empty_pages(shape); }

 private:
  const std::shared_ptr<const Context> context_;
  const bool optimize_;
  const Boundary boundary_;
};

std::string why_unavailable() {
  static const bool has_gpu = [] {
    @autoreleasepool {
      id<MTLDevice> device = MTLCreateSystemDefaultDevice();
      return device && MPSSupportsMTLDevice(device);
    }
  }();
  return has_gpu ? "" : "this machine has no GPU that MPS supports";
}

}  // namespace

std::shared_ptr<Device> make_metal_device(std::shared_ptr<const Context> context, const GraphOptions& options,
                                          Boundary boundary) {
  return std::make_shared<MetalDevice>(std::move(context), options, boundary);
}

const Backend backend{why_unavailable, [](const GraphOptions& options) {
                        return make_metal_device(nullptr, options, Boundary::buffers);
                      }};

}  // namespace mpsnn::mps
