#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace mpsnn {

/// A bad argument, shape or file. The message names the node, what was expected and what came.
class Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A plan needs more memory than the machine or the device has.
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A training step met a loss or a gradient that is not finite, and changed nothing.
class NotFinite : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The library never prints. Notices, such as why "auto" took the CPU, go to this handler.
void set_warning_handler(std::function<void(const std::string&)> handler);

}  // namespace mpsnn
