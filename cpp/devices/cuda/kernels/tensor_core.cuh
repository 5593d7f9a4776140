// A convolution as a matrix product on Hopper: rows are result pixels, and columns are result channels.
//
// A block keeps to one range of columns and works through tiles of rows. Its last warp feeds a pipeline with copies,
// running ahead into the next tile, while the warpgroups multiply and then finish their rows.
//
// - `by_patches`: a tile is 8 pixels wide, so that the taps of one window column read one patch at different heights.
//   Otherwise a tile is a run of pixels, which is copied again for each tap.
// - `keeps_weights`: the block's weights fit in shared memory, and are copied only once.
// - `splits`: the blocks of a cluster share one tile's sum, for when there are too few tiles to fill the GPU.
// - `spread_height`, `spread_width`: the columns hold a block of result pixels, as in a transposed convolution
//   whose windows tile its result.

#include "devices/cuda/kernels/convolution.cuh"
#include "devices/cuda/kernels/hopper.cuh"

struct Arguments {
  TensorMap source, weights;
  Operands operands;
};

using Half = Codec<Result::format>;
constexpr int workers = warpgroups * 128, tile_rows = warpgroups * row_blocks * 64, line_bytes = depth * 2;
constexpr int all_columns = result_channels * spread_height * spread_width;
constexpr Count column_tiles = (all_columns + tile_columns - 1) / tile_columns;
constexpr Count tiles_down = (Rows::result + tile_rows / 8 - 1) / (tile_rows / 8),
                tiles_across = (Columns::result + 7) / 8;
constexpr int chunks = (source_channels + depth - 1) / depth, taps_per_step = by_patches ? Rows::taps : 1;
constexpr int tap_bytes = tile_columns * line_bytes;
constexpr int copied_source_bytes = (tile_rows + (taps_per_step - 1) * 8) * line_bytes;
/// Padded, so that the threads of a warp write to different banks.
constexpr int staged_pitch = tile_columns + 8;

struct Tile {
  Count index;

  int image() const { return index / (tiles_down * tiles_across); }
  int top() const { return index / tiles_across % tiles_down * (tile_rows / 8); }
  int left() const { return index % tiles_across * 8; }

  /// The result pixel that an element of the product belongs to, or -1.
  Index pixel(int row, int column) const {
    if (column >= all_columns) return -1;
    if constexpr (by_patches) {
      const int y = top() + row / 8, x = left() + row % 8;
      return y < Rows::result && x < Columns::result ? (Index(image()) * Rows::result + y) * Columns::result + x : -1;
    }
    const Count flat = index * tile_rows + row;
    if (flat >= Count(images) * Rows::result * Columns::result) return -1;
    if constexpr (all_columns == result_channels) return flat;
    const int place = column / result_channels;
    return ((flat / Columns::result * spread_height + place / spread_width) * Columns::result +
            flat % Columns::result) *
               spread_width +
           place % spread_width;
  }
};

inline int channel_of(int column) { return all_columns == result_channels ? column : column % result_channels; }

struct Block {
  const Arguments& arguments;
  Pipeline<stages>& pipeline;
  unsigned sources, weights;
  int split = blockIdx.x % splits, first_column = blockIdx.x / splits % column_tiles * tile_columns;
  int first_step = steps * split / splits, end_step = steps * (split + 1) / splits;
  Count first_tile = blockIdx.x / (splits * column_tiles), tile_stride = gridDim.x / (splits * column_tiles);

  unsigned source_at(unsigned turn) const { return sources + turn % stages * source_bytes; }
  unsigned weights_at(unsigned turn, int step) const {
    return weights + (keeps_weights ? step : turn % stages) * weight_bytes;
  }

  void open_stage(unsigned turn, int step, bool copies_weights) const {
    Barrier& barrier = pipeline.full[turn % stages];
    barrier.expect(copied_source_bytes + (copies_weights ? taps_per_step * tap_bytes : 0));
    if (!copies_weights) return;
    const int tap = step / chunks;
    copy_box(weights_at(turn, step), arguments.weights, barrier, step % chunks * depth, first_column,
             tap % Columns::taps, tap / Columns::taps);
  }

  void feed() const {
    // Constant weights can be on their way while the kernel before this one finishes.
    const unsigned opened = has_constant_weights ? min(stages, end_step - first_step) : 0;
    for (unsigned turn = 0; turn < opened; ++turn) open_stage(turn, first_step + turn, true);
    wait_for_earlier_kernels();
    unsigned turn = 0;
    for (Tile tile{first_tile}; tile.index < row_tiles; tile.index += tile_stride) {
      for (int step = first_step; step < end_step; ++step, ++turn) {
        if (turn >= opened) {
          pipeline.wait_for_room(turn);
          open_stage(turn, step, !keeps_weights || tile.index == first_tile);
        }
        Barrier& barrier = pipeline.full[turn % stages];
        const int channel = step % chunks * depth, tap = step / chunks;
        if constexpr (by_patches) {
          copy_box(source_at(turn), arguments.source, barrier, channel, Columns::position(tile.left(), tap),
                   Rows::position(tile.top(), 0), tile.image());
        } else {
          copy_taps<Rows, Columns>(source_at(turn), arguments.source, barrier, channel, tile.index * tile_rows, tap);
        }
      }
    }
  }

  __forceinline__ void multiply(float (&sums)[row_blocks][tile_columns / 2], unsigned& turn) const {
    const int first_row = __shfl_sync(~0u, threadIdx.x / 128, 0) * row_blocks * 64;
    _Pragma("unroll 1") for (int step = first_step; step < end_step; ++step, ++turn) {
      pipeline.wait_for_data(turn);
      const uint64_t left = matrix_at<line_bytes>(source_at(turn) + first_row * line_bytes);
      const uint64_t right = matrix_at<line_bytes>(weights_at(turn, step));
      begin_products();
      UNROLLED for (int tap = 0; tap < taps_per_step; ++tap) {
        UNROLLED for (int offset = 0; offset < line_bytes; offset += 32) {
          UNROLLED for (int block = 0; block < row_blocks; ++block) {
            product(sums[block], left + ((block * 64 + tap * 8) * line_bytes + offset) / 16,
                    right + (tap * tap_bytes + offset) / 16, step > first_step || tap > 0 || offset > 0);
          }
        }
      }
      commit_products();
      wait_for_products<1>();
      if (step > first_step) pipeline.release(turn - 1);
    }
    wait_for_products<0>();
    UNROLLED for (int block = 0; block < row_blocks; ++block) pin(sums[block]);
    pipeline.release(turn - 1);
  }

  /// Each warp passes its rows through shared memory, so that it reads and writes global memory in whole lines.
  __forceinline__ void compute_tiles(const Operands& operands, const float* bias, Half::Element* all_staged) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    Half::Element* staged = all_staged + warp * row_blocks * 16 * staged_pitch;
    const auto for_each_vector = [&](Tile tile, auto action) {
      constexpr int vectors = tile_columns / width;
      _Pragma("unroll 8") for (int turn = 0; turn < row_blocks * 16 * vectors / 32; ++turn) {
        const unsigned place = turn * 32 + lane, row = place / vectors, column = place % vectors * width;
        const int tile_row = (warp / 4 * row_blocks + row / 16) * 64 + warp % 4 * 16 + row % 16;
        const Index pixel = tile.pixel(tile_row, first_column + column);
        if (pixel >= 0) action(staged + row * staged_pitch + column, pixel, channel_of(first_column + column));
      }
    };
    using Vector = Result::Vector<width>;
    unsigned turn = 0;
    for (Tile tile{first_tile}; tile.index < row_tiles; tile.index += tile_stride) {
      if constexpr (has_residual) {
        for_each_vector(tile, [&](Half::Element* place, Index pixel, int channel) {
          const auto* from = operands.residual.data() + pixel * Residual::pitch + channel;
          if (width == 8) return start_copy_of_16_bytes(place, from);
          *reinterpret_cast<Vector*>(place) = *reinterpret_cast<const Vector*>(from);
        });
      }
      float sums[row_blocks][tile_columns / 2];
      multiply(sums, turn);
      if (has_residual) wait_for_own_copies();
      __syncwarp();
      UNROLLED for (int group = 0; group < tile_columns / 8; ++group) {
        const int column = group * 8 + lane % 4 * 2;
        const float2 offsets = has_bias ? *reinterpret_cast<const float2*>(bias + column) : float2{};
        UNROLLED for (int part = 0; part < row_blocks * 2; ++part) {
          auto& pair = *reinterpret_cast<Result::Vector<2>*>(staged + (part * 8 + lane / 4) * staged_pitch + column);
          const float* own = sums[part / 2] + group * 4 + part % 2 * 2;
          float low = own[0], high = own[1];
          if (has_bias) low += offsets.x, high += offsets.y;
          if (has_residual) low += pair[0], high += pair[1];
          pair.set({neuron(low), neuron(high)});
        }
      }
      __syncwarp();
      for_each_vector(tile, [&](Half::Element* place, Index pixel, int channel) {
        *reinterpret_cast<Vector*>(operands.result.data() + pixel * Result::pitch + channel) =
            *reinterpret_cast<const Vector*>(place);
      });
    }
  }

  /// Each block of the cluster adds up, and finishes, every `splits`-th group of eight columns.
  __forceinline__ void compute_share(const Operands& operands, const float* bias, float4* shares) const {
    constexpr int owned = tile_columns / 8 / splits;
    float sums[row_blocks][tile_columns / 2];
    unsigned turn = 0;
    multiply(sums, turn);
    UNROLLED for (int group = 0; group < tile_columns / 8; ++group) {
      const float* own = sums[0] + group * 4;
      send(shares + (group / splits * splits + split) * workers + threadIdx.x, group % splits,
           {own[0], own[1], own[2], own[3]});
    }
    synchronize_cluster();
    UNROLLED for (int index = 0; index < owned; ++index) {
      const int column = (index * splits + split) * 8 + threadIdx.x % 4 * 2;
      Floats<2> totals[2] = {{bias[column], bias[column + 1]}, {bias[column], bias[column + 1]}};
      UNROLLED for (int other = 0; other < splits; ++other) {
        const float4 share = shares[(index * splits + other) * workers + threadIdx.x];
        totals[0][0] += share.x, totals[0][1] += share.y, totals[1][0] += share.z, totals[1][1] += share.w;
      }
      UNROLLED for (int part = 0; part < 2; ++part) {
        const int row = threadIdx.x / 32 * 16 + part * 8 + threadIdx.x % 32 / 4;
        const Index pixel = Tile{first_tile}.pixel(row, first_column + column);
        if (pixel >= 0) operands.finish(pixel, channel_of(first_column + column), totals[part]);
      }
    }
  }
};

KERNEL(workers + 32, blocks_per_processor)(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(1024) unsigned char shared[];
  constexpr int all_source_bytes = stages * source_bytes;
  constexpr int buffer_bytes = all_source_bytes + (keeps_weights ? steps : stages) * weight_bytes;
  auto* bias = reinterpret_cast<float*>(shared + buffer_bytes + staged_bytes);
  auto& pipeline = *reinterpret_cast<Pipeline<stages>*>(bias + tile_columns);
  const Block block{arguments, pipeline, shared_address(shared), shared_address(shared) + all_source_bytes};

  if (threadIdx.x == workers) {
    arguments.source.prefetch();
    arguments.weights.prefetch();
    pipeline.initialize(workers / 32);
  }
  splits > 1 ? synchronize_cluster() : __syncthreads();
  if (threadIdx.x >= workers) {
    if (threadIdx.x == workers) block.feed();
    return;
  }

  const Operands operands = arguments.operands.resolved();
  if (!has_constant_weights) wait_for_earlier_kernels();
  for (int column = threadIdx.x; column < tile_columns; column += workers) {
    const int whole = block.first_column + column;
    bias[column] = whole < all_columns ? operands.load_bias<1>(channel_of(whole))[0] : 0;
  }
  synchronize_first(workers);
  if (has_constant_weights) wait_for_earlier_kernels();
  if constexpr (splits > 1) {
    block.compute_share(operands, bias, reinterpret_cast<float4*>(shared + buffer_bytes));
  } else {
    block.compute_tiles(operands, bias, reinterpret_cast<Half::Element*>(shared + buffer_bytes));
  }
}
