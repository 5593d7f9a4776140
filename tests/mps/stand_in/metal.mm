#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include "ops/scalar_math.h"
#include "resources.h"

using namespace stand_in;
using mpsnn::ChannelFormat;
using mpsnn::text;

namespace {

constexpr size_t texture_alignment = 16, guard_bytes = 64;
constexpr std::byte unwritten{0xFF};

std::pair<unsigned, ChannelFormat> lanes_and_format(MTLPixelFormat format) {
  using enum ChannelFormat;
  static const std::map<MTLPixelFormat, std::pair<unsigned, ChannelFormat>> formats = {
      {MTLPixelFormatR8Unorm, {1, unorm8}},      {MTLPixelFormatRG8Unorm, {2, unorm8}},
      {MTLPixelFormatRGBA8Unorm, {4, unorm8}},   {MTLPixelFormatR16Unorm, {1, unorm16}},
      {MTLPixelFormatRG16Unorm, {2, unorm16}},   {MTLPixelFormatRGBA16Unorm, {4, unorm16}},
      {MTLPixelFormatR16Float, {1, float16}},    {MTLPixelFormatRG16Float, {2, float16}},
      {MTLPixelFormatRGBA16Float, {4, float16}}, {MTLPixelFormatR32Float, {1, float32}},
      {MTLPixelFormatRG32Float, {2, float32}},   {MTLPixelFormatRGBA32Float, {4, float32}}};
  return formats.at(format);
}

std::vector<std::string> kernel_names(const std::string& source) {
  const std::string opening = "\nkernel void ";
  std::vector<std::string> names;
  for (size_t at = source.find(opening); at != source.npos; at = source.find(opening, at)) {
    at += opening.size();
    names.push_back(source.substr(at, source.find('(', at) - at));
  }
  return names;
}

/// Compiles Metal source as C++, or finds that done, and loads it.
void* load_kernels(std::string source, bool fast_math) {
  for (const std::string& name : kernel_names(source)) {
    source +=
        text("extern \"C\" void run_", name, "(const KernelCall& call) { stand_in::dispatch(", name, ", call); }\n");
  }
  const std::string library = text(STAND_IN_BUILD "/kernels-", std::hash<std::string>{}(source), fast_math, ".so");
  if (!std::filesystem::exists(library)) {
    const std::string written = text(library, getpid(), ".cpp"), built = written + ".so";
    std::ofstream(written) << source;
    const std::string path = text("PATH=", std::getenv("PATH"));
    const char* environment[] = {path.c_str(), nullptr};
    const char* command[] = {STAND_IN_COMPILER,
                             "-std=c++14",
                             "-O2",
                             fast_math ? "-ffast-math" : "-ffp-contract=off",
                             "-Wall",
                             "-Werror",
                             "-Wno-unknown-attributes",
                             "-shared",
                             "-fPIC",
                             "-I" STAND_IN_INCLUDE,
                             written.c_str(),
                             "-o",
                             built.c_str(),
                             nullptr};
    pid_t compiler = 0;
    int status = posix_spawnp(&compiler, command[0], nullptr, nullptr, const_cast<char**>(command),
                              const_cast<char**>(environment));
    if (status != 0 || waitpid(compiler, &status, 0) != compiler || status != 0) return nullptr;
    std::filesystem::rename(built, library);
    std::filesystem::remove(written);
  }
  return dlopen(library.c_str(), RTLD_NOW);
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

size_t Texels::place(unsigned x, unsigned y, unsigned slice) const {
  require(x < width && y < height && slice < slices, "a texel must be inside its texture");
  return ((size_t{slice} * height + y) * width + x) * lanes;
}

void Texels::read(unsigned x, unsigned y, unsigned slice, float* texel) const {
  const auto element = [&](size_t index) -> float {
    if (!linear) return own[index];
    switch (format) {
      case ChannelFormat::unorm8: return reinterpret_cast<const uint8_t*>(linear)[index] / 255.0f;
      case ChannelFormat::unorm16: return reinterpret_cast<const uint16_t*>(linear)[index] / 65535.0f;
      case ChannelFormat::float16: return reinterpret_cast<const _Float16*>(linear)[index];
      default: return reinterpret_cast<const float*>(linear)[index];
    }
  };
  const size_t first = place(x, y, slice);
  for (unsigned lane = 0; lane < 4; ++lane) texel[lane] = lane < lanes ? element(first + lane) : lane == 3;
}

void Texels::write(unsigned x, unsigned y, unsigned slice, const float* texel) {
  require(is_writable, "a texture must have been made for writing");
  const size_t first = place(x, y, slice);
  const auto store = [&](size_t index, float value) -> void {
    if (!linear) return void(own[index] = value);
    switch (format) {
      case ChannelFormat::unorm8: reinterpret_cast<uint8_t*>(linear)[index] = std::lrint(value * 255); break;
      case ChannelFormat::unorm16: reinterpret_cast<uint16_t*>(linear)[index] = std::lrint(value * 65535); break;
      case ChannelFormat::float16: reinterpret_cast<_Float16*>(linear)[index] = value; break;
      default: reinterpret_cast<float*>(linear)[index] = value;
    }
  };
  for (unsigned lane = 0; lane < lanes; ++lane) store(first + lane, mpsnn::ScalarMath::round_to(format, texel[lane]));
}

@implementation StandInTexture
- (id<MTLBuffer>)buffer {
  return buffer;
}
- (MTLTextureType)textureType {
  return texels.has_slices() ? MTLTextureType2DArray : MTLTextureType2D;
}
@end

@implementation MTLTextureDescriptor
+ (MTLTextureDescriptor*)texture2DDescriptorWithPixelFormat:(MTLPixelFormat)format
                                                      width:(NSUInteger)width
                                                     height:(NSUInteger)height
                                                  mipmapped:(BOOL)isMipmapped {
  require(!isMipmapped, "a texture over a buffer has one level");
  MTLTextureDescriptor* descriptor = [self new];
  descriptor.pixelFormat = format;
  descriptor.width = width;
  descriptor.height = height;
  descriptor.storageMode = MTLStorageModeManaged;
  descriptor.usage = MTLTextureUsageShaderRead;
  return descriptor;
}
@end

@implementation StandInBuffer {
  std::vector<std::byte> _own;
  std::byte* _memory;
  size_t _length;
}
- (instancetype)initWithMemory:(void*)memory length:(size_t)length {
  self = [super init];
  require(length > 0, "a buffer cannot be empty");
  if (!memory) _own.assign(length + guard_bytes, unwritten);
  _memory = memory ? static_cast<std::byte*>(memory) : _own.data();
  _length = length;
  return self;
}
- (void)dealloc {
  for (size_t index = _length; index < _own.size(); ++index)
    require(_own[index] == unwritten, "a kernel overran a buffer");
}
- (void*)contents {
  return _memory;
}
- (id<MTLTexture>)newTextureWithDescriptor:(MTLTextureDescriptor*)descriptor
                                    offset:(NSUInteger)offset
                               bytesPerRow:(NSUInteger)bytesPerRow {
  StandInTexture* texture = [StandInTexture new];
  Texels& texels = texture->texels;
  std::tie(texels.lanes, texels.format) = lanes_and_format(descriptor.pixelFormat);
  require(descriptor.storageMode == MTLStorageModeShared, "a texture must have its buffer's storage mode");
  require(offset % texture_alignment == 0 && bytesPerRow % texture_alignment == 0, "a texture's rows must be aligned");
  require(bytesPerRow == descriptor.width * texels.lanes * element_size(texels.format), "rows must be dense");
  require(offset + bytesPerRow * descriptor.height <= _length, "a texture must be inside its buffer");
  texels.width = descriptor.width;
  texels.height = descriptor.height;
  texels.slices = 1;
  texels.linear = _memory + offset;
  texels.is_writable = descriptor.usage & MTLTextureUsageShaderWrite;
  texture->buffer = self;
  record("texture over a buffer");
  return texture;
}
@end

@implementation MTLCompileOptions
- (instancetype)init {
  self = [super init];
  _fastMathEnabled = YES;
  return self;
}
@end

@interface StandInKernel : NSObject <MTLFunction, MTLComputePipelineState> {
 @public
  std::string name;
  void (*run)(const KernelCall&);
}
@end

@implementation StandInKernel
- (NSUInteger)maxTotalThreadsPerThreadgroup {
  return 64;
}
@end

@interface StandInLibrary : NSObject <MTLLibrary>
@property(nonatomic) void* kernels;
@property(nonatomic) NSArray<NSString*>* functionNames;
@end

@implementation StandInLibrary
- (id<MTLFunction>)newFunctionWithName:(NSString*)name {
  StandInKernel* function = [StandInKernel new];
  function->name = name.UTF8String;
  function->run = reinterpret_cast<decltype(function->run)>(dlsym(_kernels, ("run_" + function->name).c_str()));
  return function;
}
@end

@interface StandInEncoder : NSObject <MTLComputeCommandEncoder>
@property(nonatomic) StandInCommandBuffer* commands;
@end

@implementation StandInEncoder {
  StandInKernel* _kernel;
  std::array<id<MTLBuffer>, std::size(KernelCall{}.buffers)> _buffers;
  StandInTexture* _texture;
}
- (void)dealloc {
  require(!_commands, "an encoder must be ended");
}
- (void)setComputePipelineState:(id<MTLComputePipelineState>)state {
  _kernel = (StandInKernel*)state;
}
- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
  require(length <= 4096, "setBytes takes up to 4 KiB");
  _buffers.at(index) = [[StandInBuffer alloc] initWithMemory:nullptr length:length];
  std::memcpy(_buffers[index].contents, bytes, length);
}
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  require(offset == 0, "the stand-in binds whole buffers");
  _buffers.at(index) = buffer;
}
- (void)setTexture:(id<MTLTexture>)texture atIndex:(NSUInteger)index {
  require(index == 0, "the stand-in binds one texture");
  _texture = (StandInTexture*)texture;
}
- (void)dispatchThreads:(MTLSize)threads threadsPerThreadgroup:(MTLSize)group {
  require(_commands && _kernel, "a dispatch needs an open encoder and a pipeline");
  require(threads.width > 0 && threads.height == 1 && threads.depth == 1, "the stand-in's grids are lines");
  require(group.width * group.height * group.depth <= _kernel.maxTotalThreadsPerThreadgroup, "a group is too large");
  record(_kernel->name);
  _commands->work.push_back([run = _kernel->run, buffers = _buffers, texture = _texture, threads] {
    KernelCall call{{}, texture ? &texture->texels : nullptr, static_cast<unsigned>(threads.width)};
    for (size_t index = 0; index < buffers.size(); ++index) call.buffers[index] = buffers[index].contents;
    run(call);
  });
}
- (void)endEncoding {
  _commands->is_encoding = false;
  _commands = nil;
}
@end

/// When a command buffer started and ended.
using Completion = std::shared_future<std::pair<double, double>>;

@interface StandInQueue : NSObject <MTLCommandQueue> {
 @public
  std::mutex mutex;
  Completion last;
}
@end

@interface StandInCommandBuffer ()
@property(nonatomic) StandInQueue* queue;
@end

@implementation StandInCommandBuffer {
  Completion _completion;
}
- (void)requireReady {
  require(!is_encoding && !_completion.valid(), "a command buffer must have no open encoder, and not be committed");
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
  [self requireReady];
  is_encoding = true;
  StandInEncoder* encoder = [StandInEncoder new];
  encoder.commands = self;
  return encoder;
}
- (void)commit {
  [self requireReady];
  for (const auto& check : std::exchange(checks, {})) check();
  record("commit");
  std::promise<std::pair<double, double>> done;
  _completion = done.get_future();
  std::lock_guard lock(_queue->mutex);
  std::thread([previous = std::exchange(_queue->last, _completion), tasks = std::move(work),
               done = std::move(done)]() mutable {
    if (previous.valid()) previous.wait();
    wait_while_paused();
    const double start = now();
    @autoreleasepool {
      for (const auto& task : std::exchange(tasks, {})) task();
    }
    done.set_value({start, now()});
  }).detach();
}
- (void)waitUntilCompleted {
  require(_completion.valid(), "waiting for a command buffer that was never committed would hang");
  _completion.wait();
}
- (MTLCommandBufferStatus)status {
  if (!_completion.valid()) return MTLCommandBufferStatusNotEnqueued;
  if (_completion.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return MTLCommandBufferStatusCommitted;
  return is_broken("GPU") ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted;
}
- (NSError*)error {
  return self.status == MTLCommandBufferStatusError ? [NSError new] : nil;
}
- (double)GPUStartTime {
  return _completion.get().first;
}
- (double)GPUEndTime {
  return _completion.get().second;
}
@end

@implementation StandInQueue
- (id<MTLCommandBuffer>)commandBuffer {
  StandInCommandBuffer* commands = [StandInCommandBuffer new];
  commands.queue = self;
  return commands;
}
@end

@interface StandInDevice : NSObject <MTLDevice>
@end

@implementation StandInDevice
- (NSUInteger)maxBufferLength {
  return 1 << 30;
}
- (BOOL)supportsFamily:(MTLGPUFamily)family {
  return YES;
}
- (NSUInteger)minimumLinearTextureAlignmentForPixelFormat:(MTLPixelFormat)format {
  return texture_alignment;
}
- (id<MTLCommandQueue>)newCommandQueue {
  return [StandInQueue new];
}
- (id<MTLBuffer>)newBufferWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  require(length <= self.maxBufferLength, "a buffer is too long");
  record("buffer of its own");
  return [[StandInBuffer alloc] initWithMemory:nullptr length:length];
}
- (id<MTLBuffer>)newBufferWithBytesNoCopy:(void*)bytes
                                   length:(NSUInteger)length
                                  options:(MTLResourceOptions)options
                              deallocator:(void (^__unsafe_unretained)(void*, NSUInteger))deallocator {
  require((reinterpret_cast<uintptr_t>(bytes) | length) % getpagesize() == 0, "a buffer wraps only whole pages");
  record("buffer over an array");
  return [[StandInBuffer alloc] initWithMemory:bytes length:length];
}
- (id<MTLLibrary>)newLibraryWithSource:(NSString*)source options:(MTLCompileOptions*)options error:(NSError**)error {
  StandInLibrary* library = [StandInLibrary new];
  library.kernels = load_kernels(source.UTF8String, !options || options.fastMathEnabled);
  NSMutableArray<NSString*>* names = [NSMutableArray new];
  for (const std::string& name : kernel_names(source.UTF8String))
    [names addObject:[NSString stringWithUTF8String:name.c_str()]];
  library.functionNames = names;
  if (!library.kernels) *error = [NSError new];
  return library.kernels ? library : nil;
}
- (id<MTLComputePipelineState>)newComputePipelineStateWithFunction:(id<MTLFunction>)function error:(NSError**)error {
  return (StandInKernel*)function;
}
@end

id<MTLDevice> MTLCreateSystemDefaultDevice() { return [StandInDevice new]; }
