// The gradient of a convolution's weights as a matrix product on Hopper, summed over pixels.
//
// Both operands are used transposed, as they are copied: a line is 64 channels of one pixel. The product's rows come
// in blocks of 64 source channels of one tap, and its columns are result channels. Each of `splits` shares of the
// pixels gives its own sums, as [split][result channel][tap][source channel].

#include "devices/cuda/kernels/hopper.cuh"

struct Arguments {
  TensorMap source, incoming;
  uint64_t copied[2];
  Partials partials;
};

constexpr int workers = warpgroups * 128, depth = 64, block_bytes = depth * 128, taps = Rows::taps * Columns::taps;
constexpr int chunks = (source_channels + 63) / 64, tile_blocks = warpgroups * row_blocks;
constexpr int stage_bytes = (tile_blocks + tile_columns / 64) * block_bytes;
constexpr int row_tiles = (taps * chunks + tile_blocks - 1) / tile_blocks;
constexpr int column_tiles = (result_channels + tile_columns - 1) / tile_columns;

KERNEL(workers + 32, 1)(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(1024) unsigned char shared[];
  auto& pipeline = *reinterpret_cast<Pipeline<stages>*>(shared + stages * stage_bytes);
  const int first_block = blockIdx.x % row_tiles * tile_blocks, blocks = min(tile_blocks, taps * chunks - first_block);
  const int first_column = blockIdx.x / row_tiles % column_tiles * tile_columns;
  const int split = blockIdx.x / (row_tiles * column_tiles);
  const unsigned turns = (steps - split + splits - 1) / splits;
  const auto stage_at = [&](unsigned turn) { return shared_address(shared) + turn % stages * stage_bytes; };

  if (threadIdx.x == workers) pipeline.initialize(workers / 32);
  __syncthreads();
  wait_for_earlier_kernels();
  if (threadIdx.x >= workers) {
    for (unsigned turn = 0; turn < turns && threadIdx.x == workers; ++turn) {
      const Count pixel = (Count(turn) * splits + split) * depth;
      pipeline.wait_for_room(turn);
      Barrier& barrier = pipeline.full[turn % stages];
      barrier.expect((blocks + tile_columns / 64) * block_bytes);
      UNROLLED for (int block = 0; block < tile_blocks; ++block) {
        if (block >= blocks) break;
        copy_taps<Rows, Columns>(stage_at(turn) + block * block_bytes, arguments.source, barrier,
                                 (first_block + block) % chunks * 64, pixel, (first_block + block) / chunks);
      }
      UNROLLED for (int block = 0; block < tile_columns / 64; ++block) {
        copy_box(stage_at(turn) + (tile_blocks + block) * block_bytes, arguments.incoming, barrier,
                 first_column + block * 64, pixel, 0, 0);
      }
    }
    return;
  }

  const int own_block = __shfl_sync(~0u, threadIdx.x / 128, 0) * row_blocks;
  float sums[row_blocks][tile_columns / 2];
  _Pragma("unroll 1") for (unsigned turn = 0; turn < turns; ++turn) {
    pipeline.wait_for_data(turn);
    const uint64_t left = matrix_at<128, block_bytes>(stage_at(turn) + own_block * block_bytes);
    const uint64_t right = matrix_at<128, block_bytes>(stage_at(turn) + tile_blocks * block_bytes);
    begin_products();
    UNROLLED for (int offset = 0; offset < block_bytes; offset += 16 * 128) {
      UNROLLED for (int block = 0; block < row_blocks; ++block) {
        product(sums[block], left + (block * block_bytes + offset) / 16, right + offset / 16, turn > 0 || offset > 0);
      }
    }
    commit_products();
    wait_for_products<1>();
    if (turn > 0) pipeline.release(turn - 1);
  }
  wait_for_products<0>();

  const Partials partials = arguments.partials.resolved();
  UNROLLED for (int block = 0; block < row_blocks; ++block) {
    pin(sums[block]);
    const int whole = first_block + own_block + block;
    UNROLLED for (int index = 0; index < tile_columns / 2; ++index) {
      const int input = whole % chunks * 64 + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + index % 4 / 2 * 8;
      const int output = first_column + index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2;
      if (own_block + block < blocks && input < source_channels && output < result_channels) {
        partials.store<1>((Index(split) * result_channels + output) * taps + whole / chunks, input,
                          {sums[block][index]});
      }
    }
  }
}
