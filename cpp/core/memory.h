#pragma once

#include <cstddef>
#include <memory>

namespace mpsnn {

/// Uninitialized host memory, aligned to a cache line, and to whole pages from one page up.
/// Throws OutOfMemory, at once if the machine does not have that much.
std::shared_ptr<void> allocate(size_t bytes);

/// Throws OutOfMemory if `bytes` is more than the machine has.
void require_memory(double bytes);

}  // namespace mpsnn
