// A stand-in for Foundation, Metal and MPS, over which the MPS device's own Objective-C++ runs on Linux.
// It follows Apple's headers, and wherever they allow it to be unhelpful, it is.
#pragma once

#include <cstdlib>
#include <iostream>

#include "core/text.h"

namespace stand_in {

/// What Metal and MPS do about a bad argument.
template <class... Parts>
[[noreturn]] void abort_with(const Parts&... parts) {
  std::cerr << mpsnn::text("failed assertion: ", parts..., '\n');
  std::abort();
}

inline void require(bool condition, const char* expectation) {
  if (!condition) abort_with(expectation);
}

/// Counts an event for the tests. Each new object is one, under the name of its class.
void record(const std::string& event);
/// Whether the tests have asked for this fault.
bool is_broken(const std::string& part);
/// Blocks for as long as the tests hold the GPU.
void wait_while_paused();

}  // namespace stand_in
