#include "devices/device.h"

#include <unistd.h>

#include "core/text.h"
#include "devices/probation.h"

namespace mpsnn {
namespace {

struct Entry {
  std::string_view name;
  /// Null if it is not in this build.
  const Backend* backend;
  std::string_view how_to_get;
};

/// In the order that "auto" prefers.
const Entry entries[] = {
    {"mps", &mps::backend, ""},
#ifdef MPSNN_WITH_CUDA
    {"cuda", &cuda::backend, ""},
#else
    {"cuda", nullptr, "it needs the CMake option MPSNN_CUDA"},
#endif
    {"cpu", &cpu::backend, ""},
};

constexpr const char* after_fork = "a GPU does not work after a fork; start processes with \"spawn\"";

bool is_own_process() {
  static const pid_t owner = getpid();
  return getpid() == owner;
}

/// Why a device cannot be used, or nothing if it can.
std::string obstacle_to(const Entry& entry) {
  if (!entry.backend) return text("it is not in this build: ", entry.how_to_get);
  const std::string own = entry.backend->why_unavailable();
  return own.empty() && entry.backend != &cpu::backend && !is_own_process() ? after_fork : own;
}

}  // namespace

void require_own_process() {
  if (!is_own_process()) fail(after_fork);
}

std::vector<std::string> available_devices() {
  std::vector<std::string> names;
  for (const Entry& entry : entries) {
    if (obstacle_to(entry).empty()) names.emplace_back(entry.name);
  }
  return names;
}

std::shared_ptr<Device> make_device(const GraphOptions& options) {
  if (options.format == ChannelFormat::unorm8 || options.format == ChannelFormat::unorm16) {
    fail("a graph's format is float32, float16 or bfloat16, got ", name(options.format));
  }
  if (options.threads < 0 || options.threads > GraphOptions::max_threads) {
    fail("threads must be from 1 to ", GraphOptions::max_threads, ", got ", options.threads);
  }
  const std::string wanted = options.device == "auto" ? available_devices().front() : options.device;
  const auto entry = std::ranges::find(entries, wanted, &Entry::name);
  if (entry == std::end(entries)) fail("device must be auto, mps, cuda or cpu, got \"", wanted, '"');
  const std::string obstacle = obstacle_to(*entry);
  if (!obstacle.empty()) {
    fail("device \"", wanted, "\" is unavailable (", obstacle, "); available: ", join(available_devices()));
  }
  std::shared_ptr<Device> device = entry->backend->make(options);
  // The MPS device has yet to run on Apple hardware.
  return wanted == "mps" ? std::make_shared<Probation>(std::move(device), options) : device;
}

std::string subject_of(const Program& program, const Step& step) {
  return step.nodes.empty() ? "the graph" : (*program.node_names)[step.nodes[0]];
}

StepReport report(const Program& program, const Step& step, std::string algorithm) {
  return {step.op.describe(), std::move(algorithm), step.nodes, program.values[step.outputs[0]].shape,
          program.operations(step)};
}

}  // namespace mpsnn
