#pragma once

#include <mutex>

namespace mpsnn {

/// Takes the process's one lock for short bookkeeping, such as a look-up in a cache. Under it, code must not wait,
/// call out or take it again. `fork` waits for it, so a child never inherits it from a thread that it does not have.
std::unique_lock<std::mutex> brief_lock();

}  // namespace mpsnn
