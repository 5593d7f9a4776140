// A depthwise convolution. Each thread keeps its channels' weights, [tap][channel], in registers, and computes a tile
// of results, so that it loads each source pixel of the tile once.

#include "devices/cuda/kernels/convolution.cuh"

template <class Axis>
constexpr int reach(int results) {
  return (results - 1) * Axis::stride + Axis::taps;
}

KERNEL(128)(const Operands arguments) {
  const Place<Count, (Rows::result + tile_height - 1) / tile_height, (Columns::result + tile_width - 1) / tile_width,
              result_channels / width>
      at;
  const Operands operands = arguments.resolved();
  const int channel = at.vector * width, top = at.row * tile_height, left = at.column * tile_width;
  if (!has_constant_weights) wait_for_earlier_kernels();
  Weights::Vector<width> weights[Rows::taps * Columns::taps];
  UNROLLED for (int tap = 0; tap < Rows::taps * Columns::taps; ++tap) {
    weights[tap] = operands.weights.load<width>(tap, channel);
  }
  const Floats<width> bias = operands.load_bias<width>(channel);
  if (has_constant_weights) wait_for_earlier_kernels();
  if (at.image >= images) return;

  const int first_row = Rows::position(top, 0), first_column = Columns::position(left, 0);
  const Index corner = (Index(at.image) * Rows::source + first_row) * Columns::source + first_column;
  Source::Vector<width> patch[reach<Rows>(tile_height)][reach<Columns>(tile_width)] = {};
  UNROLLED for (int row = 0; row < reach<Rows>(tile_height); ++row) {
    UNROLLED for (int column = 0; column < reach<Columns>(tile_width); ++column) {
      if (!Rows::is_inside(first_row + row) || !Columns::is_inside(first_column + column)) continue;
      patch[row][column] = operands.source.load<width>(corner + row * Columns::source + column, channel);
    }
  }

  UNROLLED for (int row = 0; row < tile_height; ++row) {
    UNROLLED for (int column = 0; column < tile_width; ++column) {
      Floats<width> sums = bias;
      UNROLLED for (int tap = 0; tap < Rows::taps * Columns::taps; ++tap) {
        const auto& x = patch[row * Rows::stride + tap / Columns::taps][column * Columns::stride + tap % Columns::taps];
        UNROLLED for (int lane = 0; lane < width; ++lane) sums[lane] = fmaf(x[lane], weights[tap][lane], sums[lane]);
      }
      if ((Rows::result % tile_height == 0 || top + row < Rows::result) &&
          (Columns::result % tile_width == 0 || left + column < Columns::result)) {
        operands.finish((at.image * Rows::result + top + row) * Columns::result + left + column, channel, sums);
      }
    }
  }
}
