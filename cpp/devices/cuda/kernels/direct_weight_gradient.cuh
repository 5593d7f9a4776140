// The gradient of any convolution's weights, as plain sums in float32. Each of `splits` shares of the pixels gives
// its own sums, as [split][tap][source channel of the group][result channel].

struct Arguments {
  Source source;
  Incoming incoming;
  Partials partials;
};

KERNEL(256)(const Arguments arguments) {
  constexpr int inputs = source_channels / groups, outputs = result_channels / groups;
  constexpr bool is_depthwise = inputs == 1 && outputs == 1;
  const Place<Count, Rows::taps * Columns::taps, inputs, result_channels / width> at;
  const Source source = arguments.source.resolved();
  const Incoming incoming = arguments.incoming.resolved();
  wait_for_earlier_kernels();
  if (at.image >= splits) return;

  const int channel = at.vector * width, input = channel / outputs * inputs + at.column;
  auto sums = Floats<width>::filled(0);
  _Pragma("unroll 4") for (Count pixel = at.image; pixel < Count(images) * Rows::result * Columns::result;
                           pixel += splits) {
    const int row = Rows::position(pixel / Columns::result % Rows::result, at.row / Columns::taps);
    const int column = Columns::position(pixel % Columns::result, at.row % Columns::taps);
    const bool is_inside = Rows::is_inside(row) && Columns::is_inside(column);
    const Index read = (pixel / Columns::result / Rows::result * Rows::source + row) * Columns::source + column;
    const auto x = source.load<is_depthwise ? width : 1>(is_inside ? read : 0, input);
    const auto gradient = incoming.load<width>(pixel, channel);
    UNROLLED for (int lane = 0; lane < width; ++lane) {
      if (is_inside) sums[lane] = fmaf(x[is_depthwise ? lane : 0], gradient[lane], sums[lane]);
    }
  }
  arguments.partials.store(at.pixel, channel, sums);
}
