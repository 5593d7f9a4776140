#include "devices/mps/compiled_graph.h"

#include "core/text.h"
#include "devices/device.h"
#include "devices/mps/filters.h"

/// Names an image, because MPS lists a graph's sources and results in an order of its own.
@interface MpsnnImageHandle : NSObject <MPSHandle>
@property(nonatomic) NSInteger image;
@end

@implementation MpsnnImageHandle

- (NSString*)label {
  return [NSString stringWithUTF8String:mpsnn::text("image ", _image).c_str()];
}

+ (BOOL)supportsSecureCoding {
  return YES;
}

- (void)encodeWithCoder:(NSCoder*)coder {
  [coder encodeInteger:_image forKey:@"image"];
}

- (instancetype)initWithCoder:(NSCoder*)coder {
  if ((self = [super init])) _image = [coder decodeIntegerForKey:@"image"];
  return self;
}

@end

namespace mpsnn::mps {
namespace {

MpsnnImageHandle* handle_for(ImageId image) {
  MpsnnImageHandle* handle = [MpsnnImageHandle new];
  handle.image = image;
  return handle;
}

ImageId image_of(id<MPSHandle> handle) { return ((MpsnnImageHandle*)handle).image; }

MPSNNFilterNode* make_gradient(const Node& node, MPSNNFilterNode* forward, MPSNNImageNode* incoming) {
  MPSNNFilterNode* gradient = [forward gradientFilterWithSource:incoming];
  if (has_parameters(node.kind)) {
    const bool collects = node.collections[0] || node.collections[1];
    ((id<MPSNNTrainableNode>)gradient).trainingStyle =
        collects ? MPSNNTrainingStyleUpdateDeviceGPU : MPSNNTrainingStyleUpdateDeviceNone;
  }
  return gradient;
}

}  // namespace

CompiledGraph::CompiledGraph(const Context& context, const Schedule& schedule, const Subgraph& subgraph)
    : context_(context), schedule_(schedule), subgraph_(subgraph) {
  std::map<ImageId, MPSNNImageNode*> images;
  for (const ImageId source : subgraph.sources) images[source] = [MPSNNImageNode nodeWithHandle:handle_for(source)];

  std::vector<MPSNNFilterNode*> filters;
  for (const Node& node : subgraph.nodes) {
    NSMutableArray<MPSNNImageNode*>* sources = [NSMutableArray new];
    for (const ImageId source : node.sources) [sources addObject:images.at(source)];
    data_sources_.push_back(node.forward ? nil : make_data_source(node, schedule));
    MPSNNFilterNode* filter = node.forward ? make_gradient(node, filters[*node.forward], sources[0])
                                           : make_filter(node, schedule, sources, data_sources_.back());
    filter.label = [NSString stringWithUTF8String:node.label.c_str()];
    filter.resultImage.format = channel_format(schedule.images[node.result]);
    images[node.result] = filter.resultImage;
    filters.push_back(filter);
  }

  NSMutableArray<MPSNNImageNode*>* results = [NSMutableArray new];
  for (const ImageId result : subgraph.results) {
    MPSNNImageNode* image = images.at(result);
    image.handle = handle_for(result);
    allocators_.push_back([MpsnnResultAllocator new]);
    // The first result is returned. The others come as intermediate images, which are temporary by default.
    if (results.count > 0) {
      image.exportFromGraph = YES;
      image.imageAllocator = allocators_.back();
    }
    [results addObject:image];
  }
  const auto are_needed = std::make_unique<BOOL[]>(results.count);
  std::fill_n(are_needed.get(), results.count, YES);
  graph_ = [[MPSNNGraph alloc] initWithDevice:context.device resultImages:results resultsAreNeeded:are_needed.get()];
  if (!graph_) throw Unsupported(text(subgraph.nodes.back().label, ": MPS could not build the graph that ends here"));

  graph_.destinationImageAllocator = allocators_[0];

  // Each image has its own format already. This one is for any that MPS adds, and is float16 by default.
  const auto is_half = [&](const Node& node) { return schedule.images[node.result].format == ChannelFormat::float16; };
  graph_.format = std::ranges::all_of(subgraph.nodes, is_half) ? MPSImageFeatureChannelFormatFloat16
                                                               : MPSImageFeatureChannelFormatFloat32;
}

void CompiledGraph::reload_parameters(const Bindings& bindings) const {
  bool has_changed = false;
  for (size_t position = 0; position < subgraph_.nodes.size(); ++position) {
    const std::vector<BufferId>& parameters = subgraph_.nodes[position].parameters;
    for (size_t index = 0; index < parameters.size(); ++index) {
      if (schedule_.buffers[parameters[index]].constant) continue;
      [data_sources_[position] lendParameter:index buffer:bindings.buffers[parameters[index]]];
      has_changed = true;
    }
  }
  if (has_changed) [graph_ reloadFromDataSources];
}

void CompiledGraph::encode(id<MTLCommandBuffer> commands, Bindings& bindings) const {
  reload_parameters(bindings);
  size_t uncollected = 0;
  for (const Node& node : subgraph_.nodes) {
    if (!node.forward || !has_parameters(node.kind)) continue;
    for (const auto& collection : node.collections) uncollected += collection.has_value();
    data_sources_[*node.forward]->collector = [&](id<MTLCommandBuffer> current, size_t index, id<MTLBuffer> gradient) {
      const std::optional<Launch>& copy = node.collections[index];
      if (!copy || !gradient) return;
      const id<MTLBuffer> buffers[] = {bindings.buffers[copy->buffers[0]], gradient, gradient, gradient};
      KernelPass(context_, current).launch(copy->kernel, copy->arguments, buffers, copy->threads);
      --uncollected;
    };
  }

  for (size_t index = 0; index < allocators_.size(); ++index)
    [allocators_[index] offer:bindings.images[subgraph_.results[index]]];
  NSMutableArray<MPSImageBatch*>*sources = [NSMutableArray new], *exported = [NSMutableArray new];
  for (id<MPSHandle> handle in graph_.sourceImageHandles) [sources addObject:bindings.images[image_of(handle)]];
  bindings.images[subgraph_.results[0]] = [graph_ encodeBatchToCommandBuffer:commands
                                                                sourceImages:sources
                                                                sourceStates:nil
                                                          intermediateImages:exported
                                                           destinationStates:nil];
  for (MpsnnDataSource* data_source : data_sources_) {
    if (data_source) data_source->collector = nullptr;
  }
  NSArray<id<MPSHandle>>* handles = graph_.intermediateImageHandles;
  for (NSUInteger index = 0; index < std::min(handles.count, exported.count); ++index) {
    bindings.images[image_of(handles[index])] = exported[index];
  }

  bool are_in_order = true;
  for (size_t index = 0; index < allocators_.size(); ++index) {
    are_in_order &= [allocators_[index] acceptResult:bindings.images[subgraph_.results[index]]];
  }
  if (!are_in_order)
    throw Unsupported(text(subgraph_.nodes.back().label, ": MPS did not keep its results' images in order"));

  // A kernel that read an image of another size would run out of bounds.
  for (const Node& node : subgraph_.nodes) {
    if (std::ranges::count(subgraph_.results, node.result) == 0) continue;
    MPSImageBatch* batch = bindings.images[node.result];
    MPSImage* first = batch.firstObject;
    const Shape shape{int64_t(batch.count), int64_t(first.height), int64_t(first.width),
                      int64_t(first.featureChannels)};
    const Shape& expected = schedule_.images[node.result].shape;
    if (shape != expected) throw Unsupported(text(node.label, ": MPS gave the shape ", shape, ", not ", expected));
  }
  if (uncollected != 0) {
    throw Unsupported(text(subgraph_.nodes.back().label, ": MPS did not hand over each gradient once"));
  }
}

}  // namespace mpsnn::mps
