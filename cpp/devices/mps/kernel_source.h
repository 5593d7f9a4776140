#pragma once

#include <string>

namespace mpsnn::mps {

/// All of our Metal source. It is compiled on first use, so building mpsnn needs no Metal compiler.
std::string kernel_source();

}  // namespace mpsnn::mps
