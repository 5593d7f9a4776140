// Graphs through the public API, with the values that the Python tests expect too.

#include "shift.h"
#include "support.h"

namespace mpsnn::test {
namespace {

TEST_CASE("a graph borrows the caller's memory") {
  const Graph graph(1 - ImageNode() * 2);
  float source[] = {1, 2, 3}, result[] = {0, 0, 0, 99};
  const auto returned = graph.run({{Tensor::borrow(source, {1, 1, 1, 3})}}, {{Tensor::borrow(result, {1, 1, 1, 3})}});
  CHECK(returned[0].data() == result);
  CHECK(Floats(result, result + 4) == Floats{-1, -3, -5, 99});
}

TEST_CASE("padding by name, by method and in pixels") {
  const auto sums = [](const PaddingLike& padding) {
    const ConvolutionNode node(ImageNode(), Tensor::filled({1, 3, 3, 1}, 1), {.stride = 2, .padding = padding});
    return floats(Graph(node)(ramp({1, 4, 4, 1})));
  };
  CHECK(sums("same") == Floats{45, 39, 66, 50});
  CHECK(sums(PaddingMethod::size_same) == Floats{10, 24, 51, 90});
  CHECK(sums(1) == Floats{10, 24, 51, 90});
  CHECK(sums(0) == Floats{45});
  CHECK(sums({0, 1}) == Floats{27, 54});
}

TEST_CASE("a custom policy sets the kernel's properties") {
  const Graph graph(PoolingMaxNode(ImageNode(), 2, {.stride = 1, .padding = Shift(1)}));
  CHECK(floats(graph(ramp({1, 3, 3, 1}, -9))) == Floats{-5, -4, -4, -2, -1, -1, -2, -1, -1});
}

/// Takes the second four channels and one column, and refuses tall images.
struct Crop : Padding {
  mutable int calls = 0;

  ImageDescriptor destination_descriptor(std::span<const ImageDescriptor> sources, std::span<const ImageDescriptor>,
                                         Kernel& kernel, const ImageDescriptor& suggested) const override {
    ++calls;
    if (sources[0].height > 1) throw std::range_error("too tall");
    kernel.source_feature_channel_offset += 4;
    kernel.source_feature_channel_max_count = 4;
    ImageDescriptor result = suggested;
    result.width = 1;
    return result;
  }
};

TEST_CASE("a custom policy gets a fresh kernel once for each shape, and its errors reach the caller") {
  const auto crop = std::make_shared<Crop>();
  const Graph graph(ConvolutionNode(ImageNode(), Tensor::filled({1, 1, 1, 4}, 1), {.padding = crop}));
  CHECK_THROWS_AS(graph(ramp({1, 2, 2, 12})), std::range_error);
  for (const int64_t width : {2, 3, 2, 3}) CHECK(floats(graph(ramp({1, 1, width, 12}))) == Floats{4 + 5 + 6 + 7});
  CHECK(crop->calls == 3);
}

TEST_CASE("an error names the node") {
  const ImageNode image("image", {.channels = 4});
  CHECK_THROWS_WITH_AS(ConvolutionNode(image, ramp({2, 1, 1, 3}), {.label = "stem"}),
                       R"(ConvolutionNode "stem": weights expect 3 input channels, but source "image" has 4)", Error);
  CHECK_THROWS_WITH_AS(SoftMaxGradientNode(image, ImageNode(), *SoftMaxNode(image).result_state()),
                       "SoftMaxGradientNode: source_image must be a source of the forward filter", Error);
}

// NeuronTanHNode(x) would otherwise copy an x of its own class, and add no node.
static_assert(!std::is_constructible_v<NeuronTanHNode, const NeuronTanHNode&>);
static_assert(std::is_constructible_v<NeuronTanHNode, const NeuronReLUNode&>);

TEST_CASE("gradient filters") {
  const ImageNode a("a"), b("b"), g("g");
  const auto filters = MultiplicationNode(a, b).gradient_filters(g);
  const Shape one{1, 1, 1, 1};
  const auto results = Graph({filters[0], filters[1]}, {}, {a, b, g}).run({{ramp(one, 2), ramp(one, 3), ramp(one, 5)}});
  CHECK(floats(results[0]) == Floats{15});
  CHECK(floats(results[1]) == Floats{10});
}

TEST_CASE("asynchronous runs own their sources and finish in order") {
  const Graph graph(ImageNode() * 2);
  std::vector<std::shared_future<std::vector<Tensor>>> runs;
  for (float value = 0; value < 10; ++value)
    runs.push_back(graph.execute_async({Tensor::borrow(&value, {1, 1, 1, 1})}));
  for (size_t index = 0; index < runs.size(); ++index) CHECK(floats(runs[index].get()[0])[0] == 2 * index);
}

TEST_CASE("a chain of 100,000 nodes is freed without deep recursion") {
  ImageNode x;
  const std::weak_ptr<NodeState> first = x.state();
  for (int count = 0; count < 100'000; ++count) x = NeuronAbsoluteNode(x);
  x = ImageNode();
  CHECK(first.expired());
}

}  // namespace
}  // namespace mpsnn::test
