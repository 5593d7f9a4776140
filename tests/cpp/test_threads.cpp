// Graphs, trainers and weights that threads share.

#include "on_threads.h"
#include "support.h"

namespace mpsnn::test {
namespace {

/// Large enough that every step is shared among the pool's threads.
const Shape image{2, 24, 24, 16};
const GraphOptions pooled{.device = "cpu", .threads = 3};

bool is_filled_with(const Tensor& tensor, float value) {
  return std::ranges::all_of(tensor.floats(), [=](float element) { return element == value; });
}

TEST_CASE("the pool gives the result of one thread") {
  seed(0);
  const ConvolutionNode x(ImageNode(), {.channels = 32, .kernel = 3});
  const SoftMaxNode y(PoolingMaxNode(NeuronReLUNode(ConvolutionNode(x, {.channels = 32, .kernel = 3}) + x), 2));
  const Tensor source = noise(image), expected = Graph(y, {.device = "cpu", .threads = 1})(source);
  for (const int threads : {2, 3, 5}) {
    const Graph graph(y, {.device = "cpu", .threads = threads});
    for (int count = 0; count < 3; ++count) CHECK(relative_error(graph(source), expected) < 1e-5);
  }
}

TEST_CASE("threads share a graph, each with its own shape") {
  const Graph graph(ConvolutionNode(ImageNode(), Tensor::filled({16, 1, 1, 16}, 1)), pooled);
  on_threads(4, [&](int index) {
    const Tensor source = Tensor::filled(image.with(1, 24 + index % 3), static_cast<float>(index));
    for (int count = 0; count < 10; ++count) {
      CHECK(is_filled_with(count % 2 ? graph(source) : graph.execute_async({source}).get()[0], 16.0f * index));
    }
  });
}

TEST_CASE("a run sees the old weights or the new, never a mix") {
  const Shape shape{16, 1, 1, 16};
  const Parameter weights = Tensor::filled(shape, 1);
  const Graph graph(ConvolutionNode(ConvolutionNode(ImageNode(), weights), weights), pooled);
  on_threads(3, [&](int index) {
    for (int count = 0; count < 10; ++count) {
      if (index == 0) weights.assign(Tensor::filled(shape, count % 2 ? 1 : 2));
      const Tensor result = graph(Tensor::filled(image, 1));
      CHECK((is_filled_with(result, 256) || is_filled_with(result, 1024)));
    }
  });
}

TEST_CASE("steps from several threads take turns, while a graph reads the weights") {
  seed(0);
  const ConvolutionNode y(ImageNode("", {.channels = 16}), {.channels = 16, .kernel = 3});
  Trainer trainer({y * y}, Adam{}, pooled);
  const Graph graph(y, pooled);
  const Tensor source = noise(image);
  const float first = trainer.step({&source, 1});
  on_threads(3, [&](int index) {
    for (int count = 0; count < 4; ++count) index == 0 ? graph(source).floats()[0] : trainer.step({&source, 1});
  });
  CHECK(trainer.step_count() == 9);
  CHECK(trainer.evaluate({&source, 1}) < first);
}

}  // namespace
}  // namespace mpsnn::test
