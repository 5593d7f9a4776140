#include "io/crc32.h"

#include <array>
#include <cstring>

namespace mpsnn::io {
namespace {

constexpr size_t block = 16;

/// tables[n][b] is what the byte b adds to the remainder when n more bytes follow it.
constexpr auto tables = [] {
  std::array<std::array<uint32_t, 256>, block> all{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : all) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320 : 0);
      table[byte] = remainder;
    }
  }
  return all;
}();

}  // namespace

uint32_t crc32(std::string_view bytes, uint32_t previous) {
  uint32_t remainder = ~previous;
  for (; bytes.size() >= block; bytes.remove_prefix(block)) {
    uint32_t words[block / 4];
    std::memcpy(words, bytes.data(), block);
    words[0] ^= remainder;
    remainder = 0;
#pragma GCC unroll 16
    for (size_t index = 0; index < block; ++index) {
      remainder ^= tables[index][words[3 - index / 4] >> (24 - index % 4 * 8) & 0xFF];
    }
  }
  for (const char byte : bytes) remainder = remainder >> 8 ^ tables[0][(remainder ^ static_cast<uint8_t>(byte)) & 0xFF];
  return ~remainder;
}

}  // namespace mpsnn::io
