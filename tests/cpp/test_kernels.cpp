// Every kernel on ragged sizes and each instruction set. Python checks their values against PyTorch; this gives the
// sanitizers something to watch, and checks that fused and plain steps agree.

#include <cstdlib>

#include "support.h"

namespace mpsnn::test {
namespace {

using Layer = ImageNode (*)(const ImageNode&);

template <int64_t kernel, int64_t stride, int64_t channels, int64_t dilation = 1>
ImageNode convolution(const ImageNode& x) {
  return NeuronTanHNode(BatchNormalizationNode(
      ConvolutionNode(x, {.channels = channels, .kernel = kernel, .stride = stride, .dilation = dilation})));
}

const std::map<std::string, Layer> layers = {
    {"1x1", convolution<1, 1, 21>},
    {"3x3", convolution<3, 1, 35>},
    {"3x3 dilated", convolution<3, 1, 5, 2>},
    {"5x5 strided", convolution<5, 2, 7>},
    {"residual", [](auto& x) -> ImageNode { return ConvolutionNode(x, {.channels = x.channels(), .kernel = 3}) + x; }},
    {"depthwise",
     [](auto& x) -> ImageNode {
       return ConvolutionNode(x, {.channels = x.channels(), .kernel = 3, .depthwise = true});
     }},
    {"grouped", [](auto& x) -> ImageNode { return ConvolutionNode(x, {.channels = 6, .kernel = 2, .groups = 3}); }},
    {"transposed",
     [](auto& x) -> ImageNode { return ConvolutionTransposeNode(x, {.channels = 5, .kernel = 3, .stride = 2}); }},
    {"fully connected", [](auto& x) -> ImageNode { return SoftMaxNode(FullyConnectedNode(x, {.channels = 11})); }},
    {"pools", [](auto& x) -> ImageNode { return PoolingAverageNode(PoolingMaxNode(x, 3, {.stride = 2}), 2); }},
    {"concatenation", [](auto& x) -> ImageNode { return ConcatenationNode({convolution<1, 1, 3>(x), x, -x}); }},
    {"normalizations",
     [](auto& x) -> ImageNode { return LayerNormalizationNode(GroupNormalizationNode(x, {.groups = 3})); }},
    {"resampling", [](auto& x) -> ImageNode { return LanczosScaleNode(UpsamplingBilinearNode(x, 2), {7, 5}); }},
    {"layout",
     [](auto& x) -> ImageNode {
       return TransposeNode(PadNode(x, {1, 2, 0}, {0, 1, 1}, {.edge_mode = EdgeMode::mirror}), {0, 3, 1, 2});
     }},
    {"reductions", [](auto& x) -> ImageNode { return ReductionRowMaxNode(x * ReductionSpatialMeanNode(x)); }},
};

TEST_CASE("fused and plain steps agree, forward and backward") {
  for (const std::string& instruction_set : instruction_sets()) {
    setenv("MPSNN_ISA", instruction_set.c_str(), 1);
    for (const Shape& shape : {Shape{2, 5, 7, 3}, Shape{1, 14, 13, 33}}) {
      for (const auto& layer : layers) {
        INFO(layer.first, " on ", instruction_set, " for ", shape);
        seed(0);
        const ImageNode x("x", {.channels = shape[3]});
        const ImageNode y = layer.second(x);
        const Tensor source = noise(shape);
        const Graph forward(y, {.device = "cpu"});
        // Running gives the fresh weights their values.
        const Tensor result = forward(source);
        const ImageNode incoming = ConstantNode(noise(result.shape(), 1));
        std::vector<Parameter> weights = forward.parameters();
        if (!weights.empty()) weights.erase(weights.begin() + 1, weights.end());
        const std::vector<ImageNode> backward = gradients(y, {x}, weights, incoming);

        const GraphOptions plain{.device = "cpu", .threads = 1, .optimize = false};
        CHECK(relative_error(result, Graph(y, plain)(source)) < 1e-5);
        const auto got = Graph(backward, {.device = "cpu"}).run({&source, 1});
        const auto expected = Graph(backward, plain).run({&source, 1});
        for (size_t index = 0; index < got.size(); ++index) CHECK(relative_error(got[index], expected[index]) < 1e-4);

        const Graph half(y, {.device = "cpu", .format = ChannelFormat::float16});
        CHECK(relative_error(Graph(ImageNode("", {.layout = Layout::plain}) * 1)(half(source)), result) < 1e-2);
      }
    }
  }
  unsetenv("MPSNN_ISA");
}

}  // namespace
}  // namespace mpsnn::test
