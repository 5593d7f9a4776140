#pragma once

#include <cstdint>
#include <string_view>

namespace mpsnn::io {

/// zlib's CRC-32 of `bytes`, continued from `previous`, that of what came before them.
uint32_t crc32(std::string_view bytes, uint32_t previous = 0);

}  // namespace mpsnn::io
