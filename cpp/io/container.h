#pragma once

#include <map>
#include <vector>

#include "io/storage.h"
#include "mpsnn/tensor.h"

// The outer layer of a model file: a safetensors file with a version and a checksum. docs/files.md defines it.

namespace mpsnn::io {

inline constexpr int format_version = 1;
/// The limit of the safetensors library.
inline constexpr uint64_t max_header_bytes = 100'000'000;

struct Container {
  /// JSON text.
  std::string model;
  /// Float32, on the host, and not empty.
  std::map<std::string, Tensor, std::less<>> tensors;
};

/// The bytes of a file. They refer to the container's tensors, so that saving copies no weights.
class Encoded {
 public:
  explicit Encoded(Container container);
  /// The file is these, one after another.
  std::vector<std::string_view> pieces() const;

 private:
  std::string header_;
  std::vector<Tensor> tensors_;
};

/// Returns only once the checksum has matched.
Container read_container(ByteSource source);

}  // namespace mpsnn::io
