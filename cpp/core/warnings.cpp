#include <mutex>

#include "core/text.h"

namespace mpsnn {
namespace {

std::mutex handler_mutex;
std::function<void(const std::string&)> warning_handler;

}  // namespace

void set_warning_handler(std::function<void(const std::string&)> handler) {
  std::lock_guard lock(handler_mutex);
  warning_handler = std::move(handler);
}

void warn(const std::string& message) {
  std::unique_lock lock(handler_mutex);
  const auto handler = warning_handler;
  lock.unlock();
  if (handler) handler(message);
}

}  // namespace mpsnn
