#pragma once

#import <Metal/Metal.h>

#include <exception>
#include <map>
#include <span>
#include <string>

namespace mpsnn::mps {

/// Runs `action` in an autorelease pool of its own, since Python's threads have none.
template <class Action>
void in_pool(const Action& action) {
  // An exception that left the pool would leave it undrained.
  std::exception_ptr thrown;
  @autoreleasepool {
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
  }
  if (thrown) std::rethrow_exception(thrown);
}

/// A GPU, with our kernels compiled for it.
class Context {
 public:
  explicit Context(id<MTLDevice> gpu);

  /// Memory that both the host and the GPU can address. Throws OutOfMemory.
  id<MTLBuffer> allocate(size_t bytes) const;
  /// A buffer over the host's own memory, or nil if Metal cannot wrap it.
  id<MTLBuffer> wrap(void* data, size_t bytes) const;
  id<MTLBuffer> copy_of(const void* data, size_t bytes) const;
  id<MTLComputePipelineState> pipeline(const std::string& kernel) const { return pipelines_.at(kernel); }

  id<MTLDevice> const device;
  /// Its command buffers see each other's work in the order in which they are committed.
  id<MTLCommandQueue> const queue;

 private:
  std::map<std::string, id<MTLComputePipelineState>> pipelines_;
};

/// Launches kernels, each after the last. MPS cannot encode to the command buffer until this is closed.
class KernelPass {
 public:
  KernelPass(const Context& context, id<MTLCommandBuffer> commands) : context_(context), commands_(commands) {}
  KernelPass(const KernelPass&) = delete;
  ~KernelPass() { close(); }

  void launch(const std::string& kernel, std::span<const std::byte> arguments, std::span<const id<MTLBuffer>> buffers,
              int64_t threads, id<MTLTexture> texture = nil);
  /// A later launch opens it again.
  void close();

  id<MTLCommandBuffer> commands() const { return commands_; }

 private:
  const Context& context_;
  id<MTLCommandBuffer> const commands_;
  id<MTLComputeCommandEncoder> encoder_;
};

/// Blocks until a committed command buffer has run, and throws if it failed.
void wait_for(id<MTLCommandBuffer> commands);

}  // namespace mpsnn::mps
