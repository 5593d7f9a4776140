// Each source pixel collects the gradients of the windows in which it is the maximum, so no sum is atomic.

struct Arguments {
  Incoming incoming;
  BestTaps best_taps;
  Result result;
};

/// The windows along one axis that may hold a pixel, from the last backwards.
template <class Axis>
struct Windows {
  static constexpr int count = (Axis::taps - 1) * Axis::dilation / Axis::stride + 1;
  int index, tap;
  bool holds_pixel;

  Windows(int pixel, int back) {
    const int distance = pixel + Axis::before;
    index = distance / Axis::stride - back;
    const int reach = distance - index * Axis::stride;
    tap = reach / Axis::dilation;
    holds_pixel = distance >= 0 && unsigned(index) < Axis::result && reach % Axis::dilation == 0 && tap < Axis::taps;
  }
};

KERNEL(256)(const Arguments arguments) {
  const Place<Count, Rows::source, Columns::source, channels / width> at;
  const Incoming incoming = arguments.incoming.resolved();
  const Result result = arguments.result.resolved();
  wait_for_earlier_kernels();
  if (at.image >= images) return;

  auto total = Floats<width>::filled(0);
  _Pragma("unroll 4") for (int back = 0; back < Windows<Rows>::count * Windows<Columns>::count; ++back) {
    const Windows<Rows> row(at.row, back / Windows<Columns>::count);
    const Windows<Columns> column(at.column, back % Windows<Columns>::count);
    const bool holds_pixel = row.holds_pixel && column.holds_pixel;
    const Index window = holds_pixel ? (at.image * Rows::result + row.index) * Columns::result + column.index : 0;
    const auto best = arguments.best_taps.load<width>(window, at.vector * width);
    const auto gradient = incoming.load<width>(window, at.vector * width);
    if (!holds_pixel) continue;
    const BestTaps::Element tap = row.tap * Columns::taps + column.tap;
    UNROLLED for (int lane = 0; lane < width; ++lane) {
      if (best.words.at[lane] == tap) total[lane] += gradient[lane];
    }
  }
  result.store(at.pixel, at.vector * width, total);
}
