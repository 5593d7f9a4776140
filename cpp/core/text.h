#pragma once

#include <sstream>
#include <string>

#include "mpsnn/error.h"

namespace mpsnn {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

template <class Range>
std::string join(const Range& items, const char* separator = ", ") {
  std::ostringstream stream;
  const char* before = "";
  for (const auto& item : items) {
    stream << before << item;
    before = separator;
  }
  return stream.str();
}

/// Runs `action`, and puts `subject()` in front of the message of any Error that it throws.
template <class Subject, class Action>
decltype(auto) blaming(const Subject& subject, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(subject(), ": ", error.what());
  }
}

/// Passes a notice to the warning handler.
void warn(const std::string& message);

}  // namespace mpsnn
