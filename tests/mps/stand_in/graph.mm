// MPSImage and MPSNNGraph. A graph turns its nodes back into a program, which the CPU device computes.

#include <atomic>
#include <cmath>
#include <map>
#include <random>

#include "devices/device.h"
#include "nodes.h"
#include "passes/passes.h"

using namespace mpsnn;
using namespace stand_in;

extern "C" const char* runtime_class_name(id object);

BOOL MPSSupportsMTLDevice(id<MTLDevice> device) { return device != nil; }

@implementation MPSImageDescriptor
+ (instancetype)imageDescriptorWithChannelFormat:(MPSImageFeatureChannelFormat)format
                                           width:(NSUInteger)width
                                          height:(NSUInteger)height
                                 featureChannels:(NSUInteger)channels {
  MPSImageDescriptor* descriptor = [self new];
  descriptor.channelFormat = format;
  descriptor.width = width;
  descriptor.height = height;
  descriptor.featureChannels = channels;
  descriptor.numberOfImages = 1;
  return descriptor;
}
@end

@interface StandInAllocator : NSObject
@end

@implementation StandInAllocator
- (MPSImage*)imageForCommandBuffer:(id<MTLCommandBuffer>)commands
                   imageDescriptor:(MPSImageDescriptor*)descriptor
                            kernel:(MPSKernel*)kernel {
  return [[MPSImage alloc] initWithDevice:nil imageDescriptor:descriptor];
}
@end

@implementation MPSImage
+ (id<MPSImageAllocator>)defaultAllocator {
  return (id<MPSImageAllocator>)[StandInAllocator new];
}
- (instancetype)initWithDevice:(id<MTLDevice>)device imageDescriptor:(MPSImageDescriptor*)descriptor {
  const NSUInteger channels = descriptor.featureChannels;
  require(descriptor.width - 1 < 16384 && descriptor.height - 1 < 16384 && channels - 1 < 8192,
          "an image is too large");
  require(descriptor.channelFormat - 1 < MPSImageFeatureChannelFormatFloat32, "an image needs one of MPS's formats");
  StandInTexture* texture = [StandInTexture new];
  Texels& texels = texture->texels;
  texels.width = descriptor.width;
  texels.height = descriptor.height;
  texels.slices = (channels + 3) / 4;
  texels.lanes = channels > 2 ? 4 : channels;
  texels.format = static_cast<ChannelFormat>(descriptor.channelFormat);
  texels.own.assign(size_t{texels.width} * texels.height * texels.slices * texels.lanes, NAN);
  return [self initWithTexture:texture featureChannels:channels];
}
- (instancetype)initWithTexture:(id<MTLTexture>)texture featureChannels:(NSUInteger)channels {
  self = [super init];
  const Texels& texels = ((StandInTexture*)texture)->texels;
  require(texels.lanes == (channels > 2 ? 4 : channels) && texels.slices == (channels + 3) / 4,
          "a texture must fit its channels");
  _texture = texture;
  _width = texels.width;
  _height = texels.height;
  _featureChannels = channels;
  _numberOfImages = 1;
  return self;
}
@end

@implementation MPSTemporaryImage
+ (instancetype)temporaryImageWithCommandBuffer:(id<MTLCommandBuffer>)commands
                                imageDescriptor:(MPSImageDescriptor*)descriptor {
  MPSTemporaryImage* image = [[self alloc] initWithDevice:nil imageDescriptor:descriptor];
  image->_readCount = 1;
  ((StandInCommandBuffer*)commands)->checks.push_back([image] {
    require(image.readCount == 0, "a temporary image leaked");
  });
  return image;
}
- (void)setReadCount:(NSUInteger)count {
  require(_readCount > 0, "a temporary image was used after its last read");
  _readCount = count;
}
- (id<MTLTexture>)texture {
  require(_readCount > 0, "a temporary image was used after its last read");
  return super.texture;
}
@end

namespace {

using Textures = std::vector<StandInTexture*>;

Textures textures_of(MPSImageBatch* batch) {
  Textures textures;
  for (MPSImage* image in batch) textures.push_back((StandInTexture*)image.texture);
  return textures;
}

/// Calls `visit(texels, x, y, slice, the slice's channels in the array)` for each texel of a batch.
template <class Visitor>
void for_each_texel(const Textures& textures, const Tensor& array, const Visitor& visit) {
  const size_t channels = array.shape()[3];
  float* pixel = array.floats().data();
  for (StandInTexture* texture : textures) {
    Texels& texels = texture->texels;
    for (unsigned index = 0; index < texels.width * texels.height; ++index, pixel += channels) {
      for (unsigned slice = 0; slice < texels.slices; ++slice) {
        visit(texels, index % texels.width, index / texels.width, slice,
              std::span(pixel + 4 * slice, std::min<size_t>(channels - 4 * slice, 4)));
      }
    }
  }
}

void read_texel(Texels& texels, unsigned x, unsigned y, unsigned slice, std::span<float> channels) {
  float lanes[4];
  texels.read(x, y, slice, lanes);
  require(std::all_of(lanes + channels.size(), lanes + 4, [](float lane) { return std::isfinite(lane); }),
          "an unused lane must be finite");
  std::copy_n(lanes, channels.size(), channels.begin());
}

void write_texel(Texels& texels, unsigned x, unsigned y, unsigned slice, std::span<float> channels) {
  float lanes[4] = {1, 1, 1, 1};
  std::ranges::copy(channels, lanes);
  texels.write(x, y, slice, lanes);
}

/// One encoding of a graph. The program's outputs are the result images, then the gradients of parameters.
struct Encoding {
  Program program;
  std::vector<Textures> sources, results;
  std::vector<id<MTLBuffer>> gradients;

  void run() const {
    std::vector<Tensor> inputs, outputs;
    for (const Textures& source : sources) {
      for_each_texel(source, inputs.emplace_back(Tensor::empty(program.values[program.inputs[inputs.size()]].shape)),
                     read_texel);
    }
    for (const ValueId output : program.outputs) {
      const Shape& shape = program.values[output].shape;
      const size_t index = outputs.size();
      outputs.push_back(index < results.size() ? Tensor::empty(shape)
                                               : Tensor::borrow(gradients[index - results.size()].contents, shape));
    }
    cpu::backend.make({.threads = 1, .optimize = false})->compile(simplify(program))->run(inputs, outputs);
    for (size_t index = 0; index < results.size(); ++index) for_each_texel(results[index], outputs[index], write_texel);
  }
};

NSArray<id<MPSHandle>>* handles_of(std::span<MPSNNImageNode* const> images) {
  NSMutableArray<id<MPSHandle>>* handles = [NSMutableArray new];
  for (MPSNNImageNode* image : images) [handles addObject:image.handle];
  return handles;
}

}  // namespace

@implementation MPSNNGraph {
  /// Each follows those that it reads.
  std::vector<MPSNNFilterNode*> _filters;
  /// Shuffled, but for the first result.
  std::vector<MPSNNImageNode*> _sources, _results;
  std::atomic<int> _threads_inside;
  std::shared_ptr<std::atomic<int>> _unfinished_runs;
}

- (instancetype)initWithDevice:(id<MTLDevice>)device
                  resultImages:(NSArray<MPSNNImageNode*>*)results
              resultsAreNeeded:(BOOL*)areNeeded {
  self = [super init];
  _format = MPSImageFeatureChannelFormatFloat16;
  _destinationImageAllocator = [MPSImage defaultAllocator];
  _unfinished_runs = std::make_shared<std::atomic<int>>(0);
  for (MPSNNImageNode* result in results) {
    require(result.parent && areNeeded[_results.size()], "a result must be computed, and needed");
    _results.push_back(result);
    [self reach:result];
  }
  std::mt19937 random(_filters.size());
  std::ranges::shuffle(_sources, random);
  std::shuffle(_results.begin() + 1, _results.end(), random);
  _sourceImageHandles = handles_of(_sources);
  _intermediateImageHandles = handles_of(std::span(_results).subspan(1));
  for (MPSNNFilterNode* filter : _filters) [filter loadParameters];
  return self;
}

/// Only what a result depends on is part of the graph.
- (void)reach:(MPSNNImageNode*)image {
  MPSNNFilterNode* filter = image.parent;
  if (!filter && std::ranges::count(_sources, image) == 0) _sources.push_back(image);
  if (!filter || std::ranges::count(_filters, filter) > 0) return;
  for (MPSNNImageNode* source : filter->sources) [self reach:source];
  if (filter->forward) [self reach:filter->forward.resultImage];
  _filters.push_back(filter);
}

- (void)reloadFromDataSources {
  require(*_unfinished_runs == 0, "the GPU must be done with a graph that reloads");
  record("reload");
  for (MPSNNFilterNode* filter : _filters) [filter loadParameters];
}

- (MPSImageBatch*)encodeBatchToCommandBuffer:(id<MTLCommandBuffer>)commandBuffer
                                sourceImages:(NSArray<MPSImageBatch*>*)batches
                                sourceStates:(NSArray<MPSStateBatch*>*)states
                          intermediateImages:(NSMutableArray<MPSImageBatch*>*)exported
                           destinationStates:(NSMutableArray<MPSStateBatch*>*)resultStates {
  require(++_threads_inside == 1, "one thread may use a graph at a time");
  require(batches.count == _sources.size(), "each source needs a batch");
  StandInCommandBuffer* commands = (StandInCommandBuffer*)commandBuffer;
  [commands requireReady];
  const auto encoding = std::make_shared<Encoding>();
  Builder builder;
  std::map<MPSNNImageNode*, Value> values;
  for (MPSImageBatch* batch in batches) {
    require(batch.count == batches[0].count, "the batches must be of one length");
    MPSImage* first = batch[0];
    values[_sources[encoding->sources.size()]] = builder.input(
        {int64_t(batch.count), int64_t(first.height), int64_t(first.width), int64_t(first.featureChannels)});
    encoding->sources.push_back(textures_of(batch));
    for (MPSImage* image in batch) {
      if ([image isKindOfClass:[MPSTemporaryImage class]]) ((MPSTemporaryImage*)image).readCount -= 1;
    }
  }

  const auto format_of = [&](MPSNNImageNode* image) { return image.format ? image.format : _format; };
  std::vector<Value> outputs, gradients;
  std::vector<std::pair<MPSNNFilterNode*, std::vector<id<MTLBuffer>>>> updates;
  for (MPSNNFilterNode* filter : _filters) {
    MPSNNFilterNode* forward = filter->forward ? filter->forward : filter;
    std::vector<Value> operands;
    for (MPSNNImageNode* source : forward->sources) operands.push_back(alias(values.at(source)));
    for (const Tensor& parameter : forward->parameters) operands.push_back(alias(builder.constant(parameter)));
    Value result = [forward apply:operands];
    if (filter->forward) {
      const std::vector<Value> all = backpropagate(result, values.at(filter->sources[0]), operands);
      result = all[0];
      if (all.size() > 1 && ((id<MPSNNTrainableNode>)filter).trainingStyle == MPSNNTrainingStyleUpdateDeviceGPU) {
        auto& buffers = updates.emplace_back(forward, 0).second;
        for (const Value gradient : std::span(all).subspan(1)) {
          gradients.push_back(gradient);
          buffers.push_back([[StandInBuffer alloc] initWithMemory:nullptr
                                                           length:gradient.shape().elements() * sizeof(float)]);
          encoding->gradients.push_back(buffers.back());
        }
      }
    }
    if (is_broken(runtime_class_name(filter))) result = result * 1.5;
    require(std::max(result.shape()[1], result.shape()[2]) <= 16384 && result.shape()[3] <= 8192,
            "an image is too large");
    values[filter.resultImage] =
        map({Function::round_to_format, static_cast<float>(format_of(filter.resultImage))}, result);
  }

  MPSImageBatch* returned;
  for (MPSNNImageNode* result : _results) {
    const Shape shape = outputs.emplace_back(values.at(result)).shape();
    MPSImageDescriptor* descriptor = [MPSImageDescriptor imageDescriptorWithChannelFormat:format_of(result)
                                                                                    width:shape[2]
                                                                                   height:shape[1]
                                                                          featureChannels:shape[3]];
    id<MPSImageAllocator> allocator = returned ? result.imageAllocator : _destinationImageAllocator;
    std::vector<MPSImage*> images(shape[0]);
    for (MPSImage* __strong& image : images) {
      image = allocator ? [allocator imageForCommandBuffer:commands imageDescriptor:descriptor kernel:self]
                        : [MPSTemporaryImage temporaryImageWithCommandBuffer:commands imageDescriptor:descriptor];
    }
    if (is_broken("order of allocation")) std::ranges::reverse(images);
    NSMutableArray<MPSImage*>* batch = [NSMutableArray new];
    for (MPSImage* image : images) [batch addObject:image];
    encoding->results.push_back(textures_of(batch));
    if (returned) [exported addObject:batch];
    if (!returned) returned = batch;
  }
  outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  encoding->program = builder.finish(outputs);

  ++*_unfinished_runs;
  commands->work.push_back([encoding, unfinished = _unfinished_runs] {
    encoding->run();
    --*unfinished;
  });
  for (const auto& [forward, buffers] : updates) [forward offerGradients:buffers commands:commands];
  [commands requireReady];
  --_threads_inside;
  return returned;
}

@end
