#include "devices/cuda/windows.h"

#include "ops/program.h"

namespace mpsnn::cuda {
namespace {

/// Starts a kernel in which each thread computes some channels of one pixel of the last image.
std::pair<Source, Grid> over_pixels(const NamedArrays& images) {
  const Array& result = images.back().second;
  int64_t width = 8;
  for (const auto& [name, image] : images) width = std::min(width, image.vector_width());
  Source source = source_for(images);
  source.constant("images", result.shape[0]).constant("channels", result.channels()).constant("width", width);
  return {source, Grid::covering(result.shape.elements() / width)};
}

void add_window_reduction(Schedule& schedule, const Pooling& op, bool finds_tap, const Array& image,
                          const Array& result) {
  auto [source, grid] = over_pixels({{"Source", image}, {"Result", result}});
  source.constant(op.window).constant("finds_tap", finds_tap).constant("is_max", op.type == Pooling::Type::max);
  source.constant("is_average", op.type == Pooling::Type::average);
  schedule.add(source.include("pooling.cuh"), grid, {image}, {result});
}

}  // namespace

void add_pooling(Schedule& schedule, const Pooling& op, const Array& source, const Array& result) {
  add_window_reduction(schedule, op, false, source, result);
}

void add_max_pooling_gradient(Schedule& schedule, const Window& window, const Array& incoming, const Array& image,
                              const Array& result) {
  if (window.taps() > 1 << 24) fail("the gradient of a max pool on the GPU takes windows of up to 2^24 pixels");
  const Array best_taps =
      schedule.scratch(incoming.shape, window.taps() <= 256 ? ChannelFormat::unorm8 : ChannelFormat::float32);
  add_window_reduction(schedule, {Pooling::Type::max, window}, true, image, best_taps);
  auto [source, grid] = over_pixels({{"Incoming", incoming}, {"BestTaps", best_taps}, {"Result", result}});
  schedule.add(source.constant(window).include("max_pooling_gradient.cuh"), grid, {incoming, best_taps}, {result});
}

void add_resample(Schedule& schedule, const Resample& op, const Array& image, const Array& result) {
  std::vector<Array> reads{image};
  const auto upload = [&]<class Word>(std::vector<Word> words) {
    static_assert(sizeof(Word) == sizeof(float));
    words.emplace_back();  // An axis may have no taps at all.
    reads.push_back(schedule.constant(Tensor::borrow(words.data(), {std::ssize(words)}), next_version()));
  };
  for (const Taps* taps : {&op.rows, &op.columns}) {
    upload(std::vector<int32_t>(taps->starts.begin(), taps->starts.end()));
    upload(std::vector<int32_t>(taps->indices.begin(), taps->indices.end()));
    upload(taps->weights);
  }
  auto [source, grid] = over_pixels({{"Source", image}, {"Result", result}});
  source.constant("source_height", image.shape[1]).constant("source_width", image.shape[2]);
  source.constant("result_height", result.shape[1]).constant("result_width", result.shape[2]);
  schedule.add(source.include("resample.cuh"), grid, reads, {result});
}

}  // namespace mpsnn::cuda
