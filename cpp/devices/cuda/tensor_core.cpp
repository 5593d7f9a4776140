// Plans the matrix products of kernels/tensor_core.cuh and kernels/tensor_core_weight_gradient.cuh.

#include "devices/cuda/convolution.h"
#include "devices/cuda/loop.h"

namespace mpsnn::cuda {
namespace {

/// Of a multiprocessor. The system takes 1 KiB of it for each block.
constexpr int64_t shared_capacity = 228 * 1024, barrier_bytes = 256, most_stages = 8;

CUtensorMapSwizzle swizzle_for(int64_t depth) {
  return depth == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : depth == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

/// A view of 16-bit elements, innermost axis first, as the driver takes it.
struct MapAxes {
  explicit MapAxes(const View& view) {
    for (int axis = 0; axis < 4; ++axis) sizes[axis] = view.shape[3 - axis];
    for (int axis = 0; axis < 3; ++axis) byte_strides[axis] = view.strides[2 - axis] * 2;
  }
  cuuint64_t sizes[4], byte_strides[3];
};

CUtensorMap box_map(const Array& array, const View& view, const Shape& box) {
  const MapAxes axes(view);
  cuuint32_t sides[4], steps[] = {1, 1, 1, 1};
  std::reverse_copy(box.begin(), box.end(), sides);
  CUtensorMap map;
  check(api().cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, reinterpret_cast<void*>(array.address),
                                     axes.sizes, axes.byte_strides, sides, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                     swizzle_for(box[3]), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

/// The map for copy_taps().
CUtensorMap tap_map(const Array& image, const Window& window, int64_t pixels, int64_t depth) {
  if (window.is_pointwise()) {
    const Shape shape{1, 1, image.pixels(), image.channels()};
    return box_map(image, {shape, shape.with(3, image.pitch).strides()}, {1, 1, pixels, depth});
  }
  const MapAxes axes({image.shape, image.strides()});
  const auto& [rows, columns] = window;
  const auto first = [](const WindowAxis& axis) { return static_cast<int>(-axis.before); };
  const auto last = [](const WindowAxis& axis) { return static_cast<int>(axis.after() - axis.extent() + 1); };
  const int lower[] = {first(columns), first(rows)}, upper[] = {last(columns), last(rows)};
  const cuuint32_t steps[] = {1, static_cast<cuuint32_t>(columns.stride), static_cast<cuuint32_t>(rows.stride), 1};
  CUtensorMap map;
  check(api().cuTensorMapEncodeIm2col(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, reinterpret_cast<void*>(image.address),
                                      axes.sizes, axes.byte_strides, lower, upper, depth, pixels, steps,
                                      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_for(depth),
                                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  // Drivers up to CUDA 13.1 set a bit in the map of a tensor under 128 KiB that makes copies from it fault.
  if (gpu().driver_version <= 13010 && image.bytes() < 128 * 1024) map.opaque[1] &= ~(uint64_t{1} << 21);
  return map;
}

/// Whether the copy engine can follow a window: it has 8 bits for each margin.
bool can_copy_taps(const Window& window, int64_t images) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.stride <= 8 && axis.extent() <= 128 && std::abs(axis.before) < 128 &&
           std::abs(axis.after() - axis.extent() + 1) < 128;
  };
  return fits(window.rows) && fits(window.columns) && images * window.rows.result * window.columns.result < 1 << 30;
}

/// Defines `product()`, which adds a 64 x `columns` x 16 product to sums in registers, or replaces them by it.
void define_product(Source& source, ChannelFormat format, int64_t columns, bool transposes) {
  std::vector<std::string> places, operands;
  const int64_t count = columns / 2;
  for (int64_t index = 0; index < count; ++index) {
    places.push_back(text('%', index));
    operands.push_back(text("\"+f\"(sums[", index, "])"));
  }
  source.line("__forceinline__ void product(float (&sums)[", count, "], uint64_t left, uint64_t right, int adds) {");
  source.line("asm volatile(\"{ .reg .pred adds; setp.ne.b32 adds, %", count + 2,
              ", 0; wgmma.mma_async.sync.aligned.m64n", columns, "k16.f32.", ptx_name(format), '.', ptx_name(format),
              " {", join(places), "}, %", count, ", %", count + 1, ", adds, 1, 1, ", transposes, ", ", transposes,
              "; }\" : ", join(operands), " : \"l\"(left), \"l\"(right), \"r\"(adds)); }");
}

/// A convolution that is not transposed, perhaps with its result spread over blocks of pixels.
struct Product {
  Window window;
  Pair spread = 1;
  int64_t images, inputs, columns;

  static std::optional<Product> of(const ConvolutionStep& step) {
    Product product{step.op.window, 1, step.source.shape[0], round_up(step.source.channels(), 8),
                    step.result.channels()};
    if (!step.op.transposed) return product;
    const auto& [rows, columns] = step.op.window;
    const auto tiles_result = [](const WindowAxis& axis) {
      return axis.taps == axis.stride && axis.dilation == 1 && axis.before == 0 && axis.after() == 0;
    };
    if (const auto turned = adjoint(step.op.window)) {
      product.window = *turned;
    } else if (tiles_result(rows) && tiles_result(columns)) {
      product.window = Window::pointwise(rows.result, columns.result);
      product.spread = {rows.taps, columns.taps};
      product.columns *= step.op.window.taps();
    } else {
      return std::nullopt;
    }
    return product;
  }

  int64_t depth() const { return inputs <= 16 ? 16 : inputs <= 32 ? 32 : 64; }
  int64_t rows() const { return images * window.rows.result * window.columns.result; }
};

/// kernels/tensor_core.cuh explains these.
struct Tiling {
  Product product;
  int64_t warpgroups, row_blocks, columns, blocks_per_processor;
  bool by_patches = false;
  int64_t splits = 1;

  int64_t rows() const { return warpgroups * row_blocks * 64; }
  int64_t taps_per_step() const { return by_patches ? product.window.rows.taps : 1; }
  int64_t steps() const {
    return product.window.taps() / taps_per_step() * ceil_divide(product.inputs, product.depth());
  }
  int64_t column_tiles() const { return ceil_divide(product.columns, columns); }
  int64_t row_tiles() const {
    const auto& [down, across] = product.window;
    return by_patches ? product.images * ceil_divide(down.result, rows() / 8) * ceil_divide(across.result, 8)
                      : ceil_divide(product.rows(), rows());
  }
  /// The blocks that share the rows of one range of columns.
  int64_t row_workers() const {
    const int64_t room = std::max<int64_t>(blocks_per_processor * gpu().multiprocessors / column_tiles(), 1);
    return splits > 1 ? row_tiles() : ceil_divide(row_tiles(), ceil_divide(row_tiles(), room));
  }
  int64_t blocks() const { return row_workers() * column_tiles() * splits; }

  int64_t source_bytes() const { return round_up((rows() + (taps_per_step() - 1) * 8) * product.depth() * 2, 1024); }
  int64_t weight_bytes() const { return round_up(taps_per_step() * columns * product.depth() * 2, 1024); }
  int64_t staged_bytes() const { return splits > 1 ? rows() * columns * 4 : rows() * (columns + 8) * 2; }
  int64_t fixed_bytes() const { return staged_bytes() + columns * 4 + barrier_bytes; }
  int64_t buffer_room() const { return shared_capacity / blocks_per_processor - 1024 - fixed_bytes(); }
  bool keeps_weights() const {
    return row_workers() < row_tiles() && steps() * weight_bytes() + 3 * source_bytes() <= buffer_room();
  }
  int64_t kept_bytes() const { return keeps_weights() ? steps() * weight_bytes() : 0; }
  int64_t stage_bytes() const { return source_bytes() + (keeps_weights() ? 0 : weight_bytes()); }
  int64_t turns() const { return ceil_divide(steps(), splits) * ceil_divide(row_tiles(), row_workers()); }
  int64_t stages() const { return std::min({(buffer_room() - kept_bytes()) / stage_bytes(), turns(), most_stages}); }
  bool fits() const { return stages() >= std::min<int64_t>(turns(), 2); }

  std::string name() const {
    return text("tensor cores ", rows(), 'x', columns, " (", warpgroups * 128, " threads, ", blocks(), " blocks, ",
                stages(), " stages", by_patches ? ", patches" : "", keeps_weights() ? ", kept weights" : "",
                splits > 1 ? text(", split ", splits) : "", ')');
  }
};

/// As [column][height][width][source channel].
Array pack(Schedule& schedule, const ConvolutionStep& step, const Product& product) {
  const Shape shape{product.columns, product.window.rows.taps, product.window.columns.taps, product.inputs};
  const Shape strides = shape.strides();
  View from = step.grouped_weights(), to{from.shape, {0, strides[0], strides[1], strides[2], 1}};
  if (product.spread != Pair(1)) {
    const int64_t place = step.result.channels() * product.inputs;
    to.strides = {0, 1, product.spread.width * place, place, product.inputs};
  } else if (step.op.transposed) {
    from = from.reversed(2).reversed(3);
    std::swap(to.strides[1], to.strides[4]);
  }
  return step.packed_weights(schedule, from, to, shape, step.product_format());
}

void add_product(Schedule& schedule, ConvolutionStep step, const Tiling& tiling) {
  const Product& product = tiling.product;
  const Array weights = pack(schedule, step, product);
  step.source = staged(schedule, step.source, weights.format, product.inputs, false);
  step.op.window = product.window;
  const int64_t depth = product.depth(), taps = tiling.taps_per_step();
  const CUtensorMap maps[] = {
      tiling.by_patches ? box_map(step.source, {step.source.shape, step.source.strides()},
                                  {1, tiling.rows() / 8 + taps - 1, 8, depth})
                        : tap_map(step.source, product.window, tiling.rows(), depth),
      box_map(weights, View::of(weights.shape).transposed({1, 2, 0, 3}), {taps, 1, tiling.columns, depth})};

  Source source = step.kernel_source(weights);
  source.constant("warpgroups", tiling.warpgroups).constant("row_blocks", tiling.row_blocks);
  source.constant("tile_columns", tiling.columns).constant("depth", depth).constant("width", step.result_width());
  source.constant("row_tiles", tiling.row_tiles()).constant("steps", tiling.steps()).constant("splits", tiling.splits);
  source.constant("by_patches", tiling.by_patches).constant("keeps_weights", tiling.keeps_weights());
  source.constant("spread_height", product.spread.height).constant("spread_width", product.spread.width);
  source.constant("stages", tiling.stages()).constant("blocks_per_processor", tiling.blocks_per_processor);
  source.constant("source_bytes", tiling.source_bytes()).constant("weight_bytes", tiling.weight_bytes());
  source.constant("staged_bytes", tiling.staged_bytes());
  define_product(source, weights.format, tiling.columns, false);
  const int64_t shared_bytes = tiling.stages() * tiling.stage_bytes() + tiling.kept_bytes() + tiling.fixed_bytes();
  schedule.add(source.include("tensor_core.cuh"),
               {tiling.blocks(), tiling.warpgroups * 128 + 32, shared_bytes, tiling.splits}, step.kernel_reads(weights),
               {step.result}, maps);
}

std::vector<Tiling> tilings_for(const Product& product, bool may_split) {
  const int64_t processors = gpu().multiprocessors;
  // As few tiles as `most` allows, and no wider than they need be.
  const auto even = [&](int64_t most) {
    return round_up(ceil_divide(product.columns, ceil_divide(product.columns, most)), 16);
  };
  std::vector<Tiling> tilings{{product, 1, 1, even(64), 3}, {product, 1, 1, even(128), 2}};
  const int64_t small_tiles = tilings[0].row_tiles() * tilings[0].column_tiles();
  if (small_tiles < 2 * processors) {
    tilings.push_back({product, 1, 1, even(32), 2});
    tilings.push_back({product, 1, 1, even(16), 2});
    tilings.push_back({product, 1, 1, even(64), 2});
    for (const int64_t columns : {32, 64}) {
      for (const int64_t splits : {2, 4, 8}) {
        const Tiling split{product, 1, 1, columns, 2, false, splits};
        if (may_split && columns >= 8 * splits && split.steps() >= 2 * splits && split.blocks() <= 2 * processors) {
          tilings.push_back(split);
        }
      }
    }
  }
  if (small_tiles >= processors) {
    const std::vector<Tiling> large{{product, 2, 1, even(64), 2},  {product, 2, 1, even(128), 2},
                                    {product, 2, 1, even(128), 1}, {product, 2, 1, even(256), 1},
                                    {product, 2, 2, even(128), 1}, {product, 1, 2, even(64), 2}};
    tilings.insert(tilings.end(), large.begin(), large.end());
  }
  const auto& [rows, columns] = product.window;
  if (rows.taps > 1 && rows.taps <= 7 && rows.stride == 1 && columns.stride == 1 && rows.dilation == 1) {
    for (Tiling tiling : std::vector<Tiling>{{product, 1, 1, even(64), 2},
                                             {product, 2, 1, even(64), 1},
                                             {product, 2, 2, even(64), 1},
                                             {product, 2, 1, even(64), 2},
                                             {product, 2, 1, even(128), 1},
                                             {product, 2, 2, even(128), 1}}) {
      tiling.by_patches = true;
      if (tiling.row_tiles() * tiling.rows() * 3 <= product.rows() * 4) tilings.push_back(tiling);
    }
  }
  std::erase_if(tilings, [](const Tiling& tiling) { return !tiling.fits(); });
  return tilings;
}

/// kernels/tensor_core_weight_gradient.cuh explains these.
struct GradientTiling {
  int64_t warpgroups, row_blocks, columns;
};

void add_gradient(Schedule& schedule, const WeightGradientStep& step, const GradientTiling& tiling) {
  constexpr int64_t depth = 64, block_bytes = depth * 128;
  const auto operand = [&](const Array& image) {
    return staged(schedule, image, step.product_format(), round_up(image.channels(), 8), false);
  };
  const Array image = operand(step.source), incoming = operand(step.incoming);
  const CUtensorMap maps[] = {tap_map(image, step.op.window, depth, 64),
                              tap_map(incoming, Window::pointwise(incoming.shape[1], incoming.shape[2]), depth, 64)};
  const Shape& shape = step.result.shape;
  const int64_t tile_blocks = tiling.warpgroups * tiling.row_blocks, steps = ceil_divide(incoming.pixels(), depth);
  const int64_t tiles = ceil_divide(step.op.window.taps() * ceil_divide(shape[3], 64), tile_blocks) *
                        ceil_divide(shape[0], tiling.columns);
  const int64_t splits = std::clamp<int64_t>(gpu().multiprocessors / tiles, 1, steps);
  const int64_t stage_bytes = (tile_blocks + tiling.columns / 64) * block_bytes;
  const int64_t stages = std::min((shared_capacity - 1024 - barrier_bytes) / stage_bytes, most_stages);
  const Shape all_splits{splits, shape[0], shape[1], shape[2], shape[3]};
  const Array partials = splits > 1 ? schedule.scratch(all_splits, ChannelFormat::float32) : step.result;

  Source source = source_for({{"", image}, {"", incoming}, {"Partials", partials}});
  source.constant(step.op.window).constant("source_channels", shape[3]).constant("result_channels", shape[0]);
  source.constant("warpgroups", tiling.warpgroups).constant("row_blocks", tiling.row_blocks);
  source.constant("tile_columns", tiling.columns).constant("steps", steps).constant("splits", splits);
  define_product(source.constant("stages", stages), image.format, tiling.columns, true);
  schedule.add(source.include("tensor_core_weight_gradient.cuh"),
               {tiles * splits, tiling.warpgroups * 128 + 32, stages * stage_bytes + barrier_bytes}, {image, incoming},
               {partials}, maps);
  if (splits > 1) add_sum(schedule, partials, step.result.reshaped(all_splits.with(0, 1)));
}

/// Few channels would leave the products mostly empty. But in a copy of the source with its padding filled in, a
/// row of a window is contiguous, and can pass for the channels of one pixel of an image whose pixels overlap.
void add_gradient_by_rows(Schedule& schedule, const WeightGradientStep& step, const GradientTiling& tiling) {
  const auto& [rows, columns] = step.op.window;
  const Shape &source = step.source.shape, &shape = step.result.shape;
  const int64_t channels = columns.stride % 2 == 0 ? 4 : 8, line = round_up(columns.taps * channels, 8);
  const int64_t pitch = columns.stride * channels;
  const int64_t width =
      ceil_divide(source[2] + columns.before, columns.stride) + ceil_divide(line, pitch) + columns.taps;
  Array image = schedule.allocate({source[0] * source[1] * width * pitch + line}, step.product_format());
  add_copy(schedule, source, Access::of(step.source, source),
           {image, {source[1] * width * pitch, width * pitch, channels, 1}, columns.before * channels});
  image.shape = {source[0], source[1], width, line};
  image.pitch = pitch;

  const Array sums = schedule.scratch({shape[0], shape[1], 1, line}, ChannelFormat::float32);
  add_gradient(schedule, {{{rows, {width, columns.result}}}, image, step.incoming, sums}, tiling);
  add_copy(schedule, shape, {sums, sums.strides().with(2, channels)}, Access::of(step.result, shape));
}

}  // namespace

void find_tensor_core_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods) {
  const std::optional<Product> product = Product::of(step);
  if (!gpu().is_hopper() || !is_half(step.product_format()) || step.op.groups != 1 || !product ||
      !can_copy_taps(product->window, product->images) ||
      step.residual.value_or(step.result).format != step.result.format) {
    return;
  }
  for (const Tiling& tiling : tilings_for(*product, step.result_width() > 1)) {
    if (std::ranges::count(methods, tiling.name(), &Method<ConvolutionStep>::name)) continue;
    methods.push_back(
        {tiling.name(), [=](Schedule& schedule, const ConvolutionStep& own) { add_product(schedule, own, tiling); }});
  }
}

void find_tensor_core_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods) {
  if (!gpu().is_hopper() || !is_half(step.product_format()) || step.op.groups != 1 ||
      !can_copy_taps(step.op.window, step.source.shape[0])) {
    return;
  }
  const auto& [rows, columns] = step.op.window;
  const bool by_rows = step.source.channels() <= 4 && columns.taps > 1 && columns.taps <= 8 && columns.dilation == 1 &&
                       columns.before >= 0 && columns.before < columns.taps && columns.after() < columns.taps &&
                       columns.after() > -columns.stride;
  const int64_t blocks = by_rows ? rows.taps : step.op.window.taps() * ceil_divide(step.source.channels(), 64);
  for (const GradientTiling tiling : {GradientTiling{1, 1, 64},
                                      {2, 2, 64},
                                      {3, 1, 64},
                                      {3, 3, 64},
                                      {2, 1, 128},
                                      {3, 1, 128},
                                      {2, 2, 128},
                                      {1, 1, 256},
                                      {2, 1, 256}}) {
    const int64_t tile_blocks = tiling.warpgroups * tiling.row_blocks;
    if (tile_blocks > blocks + blocks / 3 || tiling.columns > round_up(step.incoming.channels(), 64)) continue;
    methods.push_back({text("tensor cores ", tile_blocks * 64, 'x', tiling.columns, by_rows ? ", by rows" : ""),
                       [=](Schedule& schedule, const WeightGradientStep& own) {
                         (by_rows ? add_gradient_by_rows : add_gradient)(schedule, own, tiling);
                       }});
  }
}

}  // namespace mpsnn::cuda
