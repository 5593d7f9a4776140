#include "devices/device.h"

namespace mpsnn::mps {

// The tests preload a library that defines this again, over a stand-in for Apple's frameworks.
const Backend backend{[] { return std::string("it is not in this build: it needs macOS"); }, nullptr};

}  // namespace mpsnn::mps
