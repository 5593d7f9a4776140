#include "core/text.h"
#include "devices/mps/executable.h"
#include "graph/network.h"
#include "graph/plans.h"
#include "mpsnn/metal.h"

namespace mpsnn {
namespace {

Shape shape_of(MPSImageBatch* batch) {
  const auto shape_with = [&](MPSImage* image) {
    return Shape{int64_t(batch.count), int64_t(image.height), int64_t(image.width), int64_t(image.featureChannels)};
  };
  if (batch.count == 0) fail("a batch needs at least one image");
  for (MPSImage* image in batch) {
    if (image.numberOfImages != 1) fail("a batch holds single images; take the batchRepresentation of this one");
    if (shape_with(image) != shape_with(batch[0])) fail("the images of a batch must have one size");
  }
  return shape_with(batch[0]);
}

/// Keeps temporary images readable however many graphs read them, then counts all of that as one read.
class OneRead {
 public:
  explicit OneRead(NSArray<MPSImageBatch*>* sources) {
    constexpr NSUInteger plenty = 1 << 20;
    for (MPSImageBatch* batch in sources) {
      for (MPSImage* image in batch) {
        if (![image isKindOfClass:[MPSTemporaryImage class]]) continue;
        MPSTemporaryImage* temporary = (MPSTemporaryImage*)image;
        if (counts_.try_emplace(temporary, temporary.readCount).second) temporary.readCount += plenty;
      }
    }
  }
  OneRead(const OneRead&) = delete;
  ~OneRead() {
    for (const auto& [image, count] : counts_) image.readCount = count - 1;
  }

 private:
  std::map<MPSTemporaryImage*, NSUInteger> counts_;
};

}  // namespace

struct MetalEncoder::State {
  Plans plans;
};

MetalEncoder::MetalEncoder(const Graph& graph, id<MTLDevice> device) {
  const Network& network = *graph.network();
  for (size_t index = 0; index < network.source_count; ++index) {
    if (network.nodes[index].declared.layout != Layout::nhwc) fail(network.name_of(index), ": an MPSImage is NHWC");
  }
  mps::in_pool([&] {
    if (!MPSSupportsMTLDevice(device)) fail("MPS does not support this GPU");
    const auto context = std::make_shared<const mps::Context>(device);
    state_.reset(
        new State{{mps::make_metal_device(context, graph.options(), mps::Boundary::images),
                   [graph](auto sources) { return resolve_graph(*graph.network(), sources, graph.options()); }}});
  });
}

NSArray<MPSImageBatch*>* MetalEncoder::encode(id<MTLCommandBuffer> commands, NSArray<MPSImageBatch*>* sources) const {
  NSArray<MPSImageBatch*>* results;
  mps::in_pool([&] {
    std::vector<Shape> shapes;
    for (MPSImageBatch* batch in sources) shapes.push_back(shape_of(batch));
    const auto plan = state_->plans.get(shapes);
    const OneRead read(sources);
    results = static_cast<const mps::MetalExecutable&>(*plan->executable).encode(commands, sources);
  });
  return results;
}

MPSImage* MetalEncoder::encode(id<MTLCommandBuffer> commands, MPSImage* source) const {
  NSArray<MPSImageBatch*>* results = encode(commands, @[ @[ source ] ]);
  if (results.count != 1) fail("the graph has ", results.count, " results; pass an array of batches");
  return results[0][0];
}

}  // namespace mpsnn
