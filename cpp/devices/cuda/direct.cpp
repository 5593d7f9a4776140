// The methods that need nothing newer than Ampere: plain sums, depthwise tiles and the stem.

#include <numeric>

#include "devices/cuda/convolution.h"
#include "devices/cuda/loop.h"

namespace mpsnn::cuda {
namespace {

bool is_depthwise(int64_t groups, const Array& source, const Array& result) {
  return source.channels() == groups && result.channels() == groups;
}

/// How many result channels a thread takes: they share their source channels, or have one each.
int64_t thread_width(int64_t groups, const Array& source, const Array& result, int64_t most) {
  return std::gcd(most, is_depthwise(groups, source, result) ? source.vector_width() : result.channels() / groups);
}

/// Sees [tap][source channel of the group][result channel] in the order of ConvolutionStep::grouped_weights().
View channels_last(const Shape& grouped, bool transposed) {
  const int64_t outputs = grouped[transposed ? 4 : 1], inputs = grouped[transposed ? 1 : 4];
  const View view = View::of({grouped[2], grouped[3], inputs, grouped[0], outputs});
  return view.transposed(transposed ? Shape{3, 2, 0, 1, 4} : Shape{3, 4, 0, 1, 2});
}

Array weights_for_sums(Schedule& schedule, const ConvolutionStep& step, const View& from) {
  const int64_t channels = step.result.channels();
  return step.packed_weights(schedule, from, channels_last(from.shape, step.op.transposed),
                             {from.shape.elements() / channels, channels}, ChannelFormat::float32);
}

void add_direct(Schedule& schedule, const ConvolutionStep& step) {
  const Array weights = weights_for_sums(schedule, step, step.grouped_weights());
  const int64_t width =
      thread_width(step.op.groups, step.source, step.result, std::min<int64_t>(step.result_width(), 4));
  Source source = step.kernel_source(weights);
  source.constant("groups", step.op.groups).constant("transposed", step.op.transposed).constant("width", width);
  schedule.add(source.include("direct.cuh"), Grid::covering(step.result.shape.elements() / width),
               step.kernel_reads(weights), {step.result});
}

void add_direct_gradient(Schedule& schedule, const WeightGradientStep& step) {
  constexpr int64_t threads_per_processor = 2048, least_pixels = 16;
  const Shape& shape = step.result.shape;
  const int64_t width = thread_width(step.op.groups, step.source, step.incoming, step.incoming.vector_width());
  const int64_t threads = shape.elements() / width;
  const int64_t splits = std::min(ceil_divide(threads_per_processor * gpu().multiprocessors, threads),
                                  ceil_divide(step.incoming.pixels(), least_pixels));
  const Array partials = schedule.scratch({splits, shape.elements() / shape[0], shape[0]}, ChannelFormat::float32);
  Source source = source_for({{"Source", step.source}, {"Incoming", step.incoming}, {"Partials", partials}});
  source.constant(step.op.window).constant("images", step.source.shape[0]).constant("groups", step.op.groups);
  source.constant("source_channels", step.source.channels()).constant("result_channels", shape[0]);
  source.constant("width", width).constant("splits", splits).include("direct_weight_gradient.cuh");
  schedule.add(source, Grid::covering(splits * threads), {step.source, step.incoming}, {partials});
  add_elementwise(schedule, {partials.shape, partials.shape.with(0, 1), {}, {{0, Combine::sum}}},
                  {Access::of(partials, partials.shape)}, {{step.result, {0, 1, partials.shape[1]}}});
}

void add_depthwise(Schedule& schedule, ConvolutionStep step, int64_t width, Pair tile) {
  const View taps = step.grouped_weights();
  const Array weights = weights_for_sums(schedule, step, step.op.transposed ? taps.reversed(2).reversed(3) : taps);
  if (step.op.transposed) step.op.window = *adjoint(step.op.window);
  const Shape& shape = step.result.shape;
  Source source = step.kernel_source(weights);
  source.constant("width", width).constant("tile_height", tile.height).constant("tile_width", tile.width);
  const int64_t tiles = shape[0] * ceil_divide(shape[1], tile.height) * ceil_divide(shape[2], tile.width);
  schedule.add(source.include("depthwise.cuh"), Grid::covering(tiles * shape[3] / width, 128),
               step.kernel_reads(weights), {step.result});
}

/// The sizes that kernels/stem.cuh works with.
struct Stem {
  static constexpr Pair tile{8, 16};
  static constexpr int64_t threads = 128, pixel_bytes = 8;

  explicit Stem(const ConvolutionStep& step)
      : channels(round_up(step.result.channels(), 32)), taps(round_up(step.op.window.taps(), 4)) {
    const auto& [rows, columns] = step.op.window;
    patch = ((tile.height - 1) * rows.stride + rows.extent()) * ((tile.width - 1) * columns.stride + columns.extent());
  }
  int64_t shared_bytes() const { return (channels * taps + patch) * pixel_bytes; }

  int64_t channels, taps, patch;
};

void add_stem(Schedule& schedule, const ConvolutionStep& step, int64_t blocks_per_processor) {
  const Stem stem(step);
  const View from = step.grouped_weights(), to{from.shape, {0, stem.taps * 4, from.shape[3] * 4, 4, 1}};
  const Array weights = step.packed_weights(schedule, from, to, {stem.channels, stem.taps, 4}, step.product_format());
  Source source = step.kernel_source(weights);
  source.constant("blocks_per_processor", blocks_per_processor);
  source.constant("padded_channels", stem.channels).line("#define HALF \"", ptx_name(weights.format), '"');
  const Shape& shape = step.result.shape;
  const int64_t tiles = shape[0] * ceil_divide(shape[1], Stem::tile.height) * ceil_divide(shape[2], Stem::tile.width);
  const int64_t blocks = std::min(tiles, blocks_per_processor * gpu().multiprocessors);
  schedule.add(source.include("stem.cuh"), {blocks, Stem::threads, stem.shared_bytes()}, step.kernel_reads(weights),
               {step.result});
}

}  // namespace

void find_direct_methods(const ConvolutionStep&, Methods<ConvolutionStep>& methods) {
  methods.push_back({"direct", add_direct});
}

void find_direct_methods(const WeightGradientStep&, Methods<WeightGradientStep>& methods) {
  methods.push_back({"direct", add_direct_gradient});
}

void find_depthwise_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods) {
  const auto& [rows, columns] = step.op.window;
  if (!is_depthwise(step.op.groups, step.source, step.result) || rows.dilation > 1 || columns.dilation > 1 ||
      step.op.window.taps() > 49 || (step.op.transposed && !adjoint(step.op.window))) {
    return;
  }
  const int64_t widest = std::min({step.source.vector_width(), step.result_width(), int64_t{4}});
  const int64_t width = std::min<int64_t>(widest, step.op.window.taps() > 9 ? 2 : 4);
  for (const Pair tile : {Pair(1), Pair(2), Pair(4, 2), Pair(4), Pair(7, 1), Pair(7, 2)}) {
    constexpr int64_t most_patch_bytes = 400;
    const int64_t patch =
        ((tile.height - 1) * rows.stride + rows.taps) * ((tile.width - 1) * columns.stride + columns.taps);
    if (patch * width * static_cast<int64_t>(element_size(step.source.format)) > most_patch_bytes) continue;
    methods.push_back(
        {text("depthwise ", tile.height, 'x', tile.width),
         [=](Schedule& schedule, const ConvolutionStep& own) { add_depthwise(schedule, own, width, tile); }});
  }
}

void find_stem_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods) {
  const Stem stem(step);
  if (is_half(step.product_format()) && !step.op.transposed && step.op.groups == 1 && step.source.channels() <= 4 &&
      step.result_width() == 8 && stem.channels <= 96 && stem.patch <= 20 * Stem::threads &&
      stem.shared_bytes() <= 96 * 1024) {
    for (const int64_t blocks : {2, 3, 4, 6}) {
      methods.push_back({text("stem (", blocks, " blocks on each multiprocessor)"),
                         [=](Schedule& schedule, const ConvolutionStep& own) { add_stem(schedule, own, blocks); }});
    }
  }
}

}  // namespace mpsnn::cuda
