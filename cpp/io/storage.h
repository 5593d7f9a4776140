#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

// Bytes to and from files. What the system refuses is thrown as std::filesystem::filesystem_error.

namespace mpsnn::io {

/// A file or a buffer, read once from start to end.
struct ByteSource {
  uint64_t size;
  /// Fills its argument with the next bytes. The caller asks for no more than `size` in all.
  std::function<void(std::span<char>)> read;

  static ByteSource of_file(const std::string& path);
  /// Borrows `bytes`.
  static ByteSource of_memory(std::string_view bytes);
};

/// Writes a new file beside `path` and renames it into place, so that `path` always holds the old or the new whole.
/// It follows symbolic links and keeps the old file's permissions.
void replace_file(const std::string& path, std::span<const std::string_view> pieces);

}  // namespace mpsnn::io
