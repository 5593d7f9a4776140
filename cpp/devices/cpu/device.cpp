#include "devices/device.h"
#include "core/text.h"
namespace mpsnn {
std::vector<std::string> instruction_sets() { return {}; }
const Backend cpu::backend{[] { return std::string(); },
                           [](const GraphOptions&) -> std::shared_ptr<Device> { fail("the CPU device has no kernels"); }};
}  // namespace mpsnn
