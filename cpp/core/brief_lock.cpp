#include "core/brief_lock.h"

#include <pthread.h>

namespace mpsnn {
namespace {

std::mutex mutex;

[[maybe_unused]] const int fork_guard =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

std::unique_lock<std::mutex> brief_lock() { return std::unique_lock(mutex); }

}  // namespace mpsnn
