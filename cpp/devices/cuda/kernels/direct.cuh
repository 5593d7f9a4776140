// Any convolution, as plain sums in float32. Weights are [tap][source channel of the group][result channel].

#include "devices/cuda/kernels/convolution.cuh"

KERNEL(256)(const Operands arguments) {
  constexpr int inputs = source_channels / groups, outputs = result_channels / groups;
  constexpr bool is_depthwise = inputs == 1 && outputs == 1;
  constexpr int source_height = transposed ? Rows::result : Rows::source;
  constexpr int source_width = transposed ? Columns::result : Columns::source;
  const Place<Count, transposed ? Rows::source : Rows::result, transposed ? Columns::source : Columns::result,
              result_channels / width>
      at;
  const Operands operands = arguments.resolved();
  wait_for_earlier_kernels();
  if (at.image >= images) return;

  const int channel = at.vector * width, first_input = channel / outputs * inputs;
  Floats<width> sums = operands.load_bias<width>(channel);
  for (int row_tap = 0; row_tap < Rows::taps; ++row_tap) {
    const int row = Rows::read<transposed>(at.row, row_tap);
    if (row < 0) continue;
    // Summing each row by itself keeps the rounding error of a large window down.
    auto part = Floats<width>::filled(0);
    for (int column_tap = 0; column_tap < Columns::taps; ++column_tap) {
      const int column = Columns::read<transposed>(at.column, column_tap);
      if (column < 0) continue;
      const Index pixel = (at.image * source_height + row) * source_width + column;
      const Index tap = row_tap * Columns::taps + column_tap;
      _Pragma("unroll 4") for (int input = 0; input < inputs; ++input) {
        const auto x = operands.source.load<is_depthwise ? width : 1>(pixel, first_input + input);
        const auto weights = operands.weights.load<width>(tap * inputs + input, channel);
        UNROLLED for (int lane = 0; lane < width; ++lane) {
          part[lane] = fmaf(x[is_depthwise ? lane : 0], weights[lane], part[lane]);
        }
      }
    }
    UNROLLED for (int lane = 0; lane < width; ++lane) sums[lane] += part[lane];
  }
  operands.finish(at.pixel, channel, sums);
}
