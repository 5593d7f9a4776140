#pragma once

#include <functional>
#include <memory>

#include "mpsnn/error.h"
#include "mpsnn/graph.h"
#include "ops/program.h"

namespace mpsnn {

/// A device cannot compute a program. Under "auto", the CPU takes over.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// A compiled program. It never changes, and several threads may run it at once.
///
/// Tensors come in the order and with the types of the program's inputs and outputs. They are on the host, or in
/// the memory that the device handed out; outputs overlap nothing else.
class Executable {
 public:
  using Tensors = std::span<const Tensor>;

  virtual ~Executable() = default;

  /// Returns when the outputs can be read.
  virtual void run(Tensors inputs, Tensors outputs) const = 0;
  /// Begins a run, and returns the function that finishes it, on any thread. The caller keeps the executable and
  /// both lists alive until then. A device that works by itself overrides this to start at once.
  virtual std::function<void()> start(Tensors inputs, Tensors outputs) const {
    return [=, this] { run(inputs, outputs); };
  }

  virtual std::vector<StepReport> steps() const = 0;
  /// Runs once, and times each step.
  virtual std::vector<StepReport> profile(Tensors inputs, Tensors outputs) const = 0;
};

/// One graph's or one trainer's use of a processor. Its executables may share memory through it, and may outlive it.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  /// Takes a simplified program, in which no array is empty. Packing and planning happen here, not in a run.
  virtual std::unique_ptr<Executable> compile(Program program) = 0;

  /// Memory for a result that goes to the caller, who passed `sources`.
  virtual Tensor allocate_result(const Shape& shape, ChannelFormat format, std::span<const Tensor> /*sources*/) {
    return Tensor::empty(shape, format);
  }
  /// A source in the memory that runs read fastest. It may be called while a run is under way.
  virtual Tensor upload(const Tensor& source) { return source; }
  /// Memory for float32 weights or optimizer state that one training step hands to the next.
  virtual Tensor allocate_state(const Shape& shape) { return Tensor::empty(shape); }
};

/// A kind of device, as the list in device.cpp holds it.
struct Backend {
  /// Why it cannot run on this machine, or nothing if it can.
  std::string (*why_unavailable)();
  std::shared_ptr<Device> (*make)(const GraphOptions& options);
};

namespace cpu {
extern const Backend backend;
}
namespace cuda {
extern const Backend backend;
}
namespace mps {
extern const Backend backend;
}

/// Checks the options, and picks the device that they ask for.
std::shared_ptr<Device> make_device(const GraphOptions& options);

/// No GPU survives `fork`. Throws in the child of a process that has used one, or has found one available.
void require_own_process();

/// The name of the node that a step serves, for messages.
std::string subject_of(const Program& program, const Step& step);

/// Describes a step, for Executable::steps().
StepReport report(const Program& program, const Step& step, std::string algorithm = {});

}  // namespace mpsnn
