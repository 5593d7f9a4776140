// A convolution of up to four source channels on tensor cores, straight from an image in any format.
//
// A block rounds a patch of the image into shared memory, four channels to a pixel. One 16x8x16 product then covers
// four taps. The order within a product's sum is free, so each thread of a quad supplies the four channels of one
// tap. So is the order of the result channels, which is chosen to leave each thread eight neighbours to store.
// Weights are [result channel][tap][4], with both counts padded by zeros.

#include "devices/cuda/kernels/convolution.cuh"

constexpr int threads = 128, tile_height = 8, tile_width = 16, rows_per_warp = 2;
constexpr int taps = Rows::taps * Columns::taps, steps = (taps + 3) / 4, groups_of_8 = padded_channels / 8;
constexpr int patch_height = (tile_height - 1) * Rows::stride + (Rows::taps - 1) * Rows::dilation + 1;
constexpr int patch_width = (tile_width - 1) * Columns::stride + (Columns::taps - 1) * Columns::dilation + 1;

inline void multiply(float (&sums)[4], uint2 upper, uint2 lower, uint2 weights) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(weights.x), "r"(weights.y));
}

struct Tile {
  static constexpr Count down = (Rows::result + tile_height - 1) / tile_height;
  static constexpr Count across = (Columns::result + tile_width - 1) / tile_width, count = images * down * across;
  Count index;

  Index image() const { return index / (down * across); }
  int top() const { return index / across % down * tile_height; }
  int left() const { return index % across * tile_width; }
};

/// The pixels of a patch that one thread carries from the image to shared memory.
struct PatchShare {
  static constexpr int count = (patch_height * patch_width + threads - 1) / threads;
  Source::Vector<1> pixels[count][source_channels];

  __forceinline__ void load(const Source& source, Tile tile) {
    UNROLLED for (int index = 0; index < count; ++index) {
      const unsigned place = index * threads + threadIdx.x;
      const int row = Rows::position(tile.top(), 0) + place / patch_width;
      const int column = Columns::position(tile.left(), 0) + place % patch_width;
      const bool is_inside = place < patch_height * patch_width && Rows::is_inside(row) && Columns::is_inside(column);
      const auto* pixel = reinterpret_cast<const Source::Vector<1>*>(source.data()) +
                          ((tile.image() * Rows::source + row) * Columns::source + column) * Source::pitch;
      UNROLLED for (int channel = 0; channel < source_channels; ++channel) {
        pixels[index][channel] = is_inside ? pixel[channel] : Source::Vector<1>{};
      }
    }
  }

  __forceinline__ void store(uint2* patch) const {
    using Half = Codec<Weights::format>;
    UNROLLED for (int index = 0; index < count; ++index) {
      const auto x = [&](int channel) { return channel < source_channels ? pixels[index][channel][0] : 0.0f; };
      const int place = index * threads + threadIdx.x;
      if (place < patch_height * patch_width)
        patch[place] = {Half::encode_pair(x(0), x(1)), Half::encode_pair(x(2), x(3))};
    }
  }
};

KERNEL(threads, blocks_per_processor)(const Operands arguments) {
  extern __shared__ uint2 shared[];
  uint2 *weights = shared, *patch = shared + steps * groups_of_8 * 32;
  const Operands operands = arguments.resolved();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, quad = lane / 4, member = lane % 4;

  if (!has_constant_weights) wait_for_earlier_kernels();
  _Pragma("unroll 8") for (int fragment = warp; fragment < steps * groups_of_8; fragment += threads / 32) {
    const int step = fragment / groups_of_8, group = fragment % groups_of_8;
    const int channel = group / 4 * 32 + quad / 2 * 8 + group % 4 * 2 + quad % 2;
    weights[fragment * 32 + lane] =
        reinterpret_cast<uint2*>(operands.weights.data())[(channel * steps + step) * 4 + member];
  }
  if (has_constant_weights) wait_for_earlier_kernels();

  PatchShare share;
  share.load(operands.source, Tile{blockIdx.x});
  for (Tile tile{blockIdx.x}; tile.index < Tile::count; tile.index += gridDim.x) {
    __syncthreads();
    share.store(patch);
    __syncthreads();
    // The next patch is on its way while this one is used.
    if (tile.index + gridDim.x < Tile::count) share.load(operands.source, Tile{tile.index + gridDim.x});

    float sums[rows_per_warp][groups_of_8][4] = {};
    UNROLLED for (int step = 0; step < steps; ++step) {
      const int tap = step * 4 + member;
      const uint2* corner = patch +
                            (tap / Columns::taps * Rows::dilation + warp * rows_per_warp * Rows::stride) * patch_width +
                            tap % Columns::taps * Columns::dilation + quad * Columns::stride;
      uint2 x[rows_per_warp][2] = {};
      UNROLLED for (int part = 0; part < rows_per_warp * 2; ++part) {
        if (tap < taps)
          x[part / 2][part % 2] = corner[part / 2 * Rows::stride * patch_width + part % 2 * 8 * Columns::stride];
      }
      UNROLLED for (int group = 0; group < groups_of_8; ++group) {
        const uint2 fragment = weights[(step * groups_of_8 + group) * 32 + lane];
        UNROLLED for (int row = 0; row < rows_per_warp; ++row)
            multiply(sums[row][group], x[row][0], x[row][1], fragment);
      }
    }

    UNROLLED for (int block = 0; block < groups_of_8 / 4; ++block) {
      const int channel = block * 32 + member * 8;
      if (channel >= result_channels) continue;
      const Floats<8> bias = operands.load_bias<8>(channel);
      UNROLLED for (int part = 0; part < rows_per_warp * 2; ++part) {
        const int row = tile.top() + warp * rows_per_warp + part / 2, column = tile.left() + quad + part % 2 * 8;
        Floats<8> values;
        UNROLLED for (int index = 0; index < 8; ++index) {
          values[index] = sums[part / 2][block * 4 + index / 2][part % 2 * 2 + index % 2] + bias[index];
        }
        if (row < Rows::result && column < Columns::result) {
          operands.finish((tile.image() * Rows::result + row) * Columns::result + column, channel, values);
        }
      }
    }
  }
}
