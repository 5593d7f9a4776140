#pragma once

#include <future>
#include <string>

#include "core/text.h"
#include "devices/cuda/gpu.h"
#include "ops/function.h"
#include "ops/window.h"

namespace mpsnn::cuda {

/// The text of one kernel: the constants that specialize it, then a file from kernels/, which defines `run`.
class Source {
 public:
  Source& constant(std::string_view name, int64_t value);
  Source& constant(std::string_view name, const Formula& formula);
  /// Defines the types `Rows` and `Columns`.
  Source& constant(const Window& window);
  template <class... Parts>
  Source& line(const Parts&... parts) {
    text_ += text(parts..., '\n');
    return *this;
  }
  Source& include(std::string_view file) { return line("#include \"devices/cuda/kernels/", file, '"'); }

  const std::string& str() const { return text_; }

 private:
  std::string text_;
};

// Expressions for use in a Source.
std::string literal(float number);
std::string literal(const Formula& formula);
std::string literal(ChannelFormat format);

struct Grid {
  int64_t blocks;
  int64_t threads;
  int64_t shared_bytes = 0;
  /// Blocks in a cluster.
  int64_t cluster = 1;

  /// At least `count` threads.
  static Grid covering(int64_t count, int64_t threads = 256) { return {ceil_divide(count, threads), threads}; }
};

/// A kernel that NVRTC compiles in the background. Equal sources share one.
class Kernel {
 public:
  Kernel(const Source& source, const Grid& grid);

  /// Waits for the compiler.
  void wait() const { loaded_->wait(); }
  /// Also throws if the compiler has failed.
  void require() const { loaded_->get(); }
  /// `arguments` is the kernel's one parameter.
  void launch(const void* arguments, CUstream stream) const;

  struct Loaded;
  using Loading = std::shared_future<std::shared_ptr<const Loaded>>;

 private:
  std::shared_ptr<const Loading> loaded_;
  Grid grid_;
};

}  // namespace mpsnn::cuda
