#include "core/brief_lock.h"
#include "core/text.h"

namespace mpsnn {
namespace {

std::function<void(const std::string&)> warning_handler;

}  // namespace

void set_warning_handler(std::function<void(const std::string&)> handler) {
  const auto lock = brief_lock();
  warning_handler = std::move(handler);
}

void warn(const std::string& message) {
  auto lock = brief_lock();
  const auto handler = warning_handler;
  lock.unlock();
  if (handler) handler(message);
}

}  // namespace mpsnn
