#include "devices/mps/context.h"

#include <unistd.h>

#include <cstring>

#include "core/integers.h"
#include "core/text.h"
#include "devices/device.h"
#include "devices/mps/kernel_source.h"

namespace mpsnn::mps {
namespace {

constexpr NSUInteger threads_per_group = 256;

const char* reason_of(NSError* error) { return error ? error.localizedDescription.UTF8String : "no reason was given"; }

}  // namespace

Context::Context(id<MTLDevice> gpu) : device(gpu), queue([gpu newCommandQueue]) {
  MTLCompileOptions* options = [MTLCompileOptions new];
  // Training finds overflow by the NaN that it leaves, which fast math assumes away.
  options.fastMathEnabled = NO;
  // The default follows the SDK that built the host program, and an old Python's has no 64-bit integers.
  options.languageVersion = MTLLanguageVersion2_4;
  NSError* error = nil;
  id<MTLLibrary> library = [device newLibraryWithSource:[NSString stringWithUTF8String:kernel_source().c_str()]
                                                options:options
                                                  error:&error];
  if (!library) throw Unsupported(text("Metal could not compile mpsnn's kernels: ", reason_of(error)));
  for (NSString* name in library.functionNames) {
    const auto state = [device newComputePipelineStateWithFunction:[library newFunctionWithName:name] error:&error];
    if (!state) throw Unsupported(text("Metal could not load the kernel ", name.UTF8String, ": ", reason_of(error)));
    pipelines_[name.UTF8String] = state;
  }
}

id<MTLBuffer> Context::allocate(size_t bytes) const {
  id<MTLBuffer> buffer;
  if (bytes <= device.maxBufferLength) buffer = [device newBufferWithLength:bytes options:MTLResourceStorageModeShared];
  if (!buffer) throw OutOfMemory(text("Metal could not allocate ", bytes, " bytes"));
  return buffer;
}

id<MTLBuffer> Context::wrap(void* data, size_t bytes) const {
  // The rest of the last page is mapped too, whoever owns it, and no kernel touches it.
  const size_t page = getpagesize(), length = round_up(bytes, page);
  if (reinterpret_cast<uintptr_t>(data) % page != 0 || length > device.maxBufferLength) return nil;
  return [device newBufferWithBytesNoCopy:data length:length options:MTLResourceStorageModeShared deallocator:nil];
}

id<MTLBuffer> Context::copy_of(const void* data, size_t bytes) const {
  id<MTLBuffer> buffer = allocate(bytes);
  std::memcpy(buffer.contents, data, bytes);
  return buffer;
}

void KernelPass::launch(const std::string& kernel, std::span<const std::byte> arguments,
                        std::span<const id<MTLBuffer>> buffers, int64_t threads, id<MTLTexture> texture) {
  if (!encoder_) encoder_ = [commands_ computeCommandEncoder];
  id<MTLComputePipelineState> pipeline = context_.pipeline(kernel);
  [encoder_ setComputePipelineState:pipeline];
  [encoder_ setBytes:arguments.data() length:arguments.size() atIndex:0];
  for (size_t index = 0; index < buffers.size(); ++index)
    [encoder_ setBuffer:buffers[index] offset:0 atIndex:index + 1];
  if (texture) [encoder_ setTexture:texture atIndex:0];
  const NSUInteger group = std::min(threads_per_group, pipeline.maxTotalThreadsPerThreadgroup);
  [encoder_ dispatchThreads:MTLSizeMake(threads, 1, 1) threadsPerThreadgroup:MTLSizeMake(group, 1, 1)];
}

void KernelPass::close() {
  [encoder_ endEncoding];
  encoder_ = nil;
}

void wait_for(id<MTLCommandBuffer> commands) {
  [commands waitUntilCompleted];
  if (commands.status == MTLCommandBufferStatusError) {
    throw std::runtime_error(text("the GPU failed: ", reason_of(commands.error)));
  }
}

}  // namespace mpsnn::mps
