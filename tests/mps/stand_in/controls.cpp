// What the tests call through ctypes, to watch the stand-in and to make it misbehave.

#include <atomic>
#include <map>
#include <mutex>

#include "stand_in.h"

namespace {

struct Controls {
  std::mutex mutex;
  std::map<std::string, long> counts;
  std::string broken;
  std::atomic<bool> is_paused = false;
};

/// Never destroyed, since the GPU's threads are detached.
Controls& controls = *new Controls;

}  // namespace

void stand_in::record(const std::string& event) {
  std::lock_guard lock(controls.mutex);
  ++controls.counts[event];
}

bool stand_in::is_broken(const std::string& part) {
  std::lock_guard lock(controls.mutex);
  return part == controls.broken;
}

void stand_in::wait_while_paused() { controls.is_paused.wait(true); }

extern "C" {

long stand_in_count(const char* event) {
  std::lock_guard lock(controls.mutex);
  return controls.counts[event];
}

/// A node class, whose results grow by half; "GPU", whose command buffers fail; "order of allocation", which a batch
/// then reverses; or "" to mend it.
void stand_in_break(const char* part) {
  std::lock_guard lock(controls.mutex);
  controls.broken = part;
}

void stand_in_pause(bool is_paused) {
  controls.is_paused = is_paused;
  controls.is_paused.notify_all();
}
}
