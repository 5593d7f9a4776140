// Reduces each window. With `finds_tap` the result is the number of the window's first maximum, or of its first NaN.

struct Arguments {
  Source source;
  Result result;
};

KERNEL(256)(const Arguments arguments) {
  const Place<Count, Rows::result, Columns::result, channels / width> at;
  const Source source = arguments.source.resolved();
  const Result result = arguments.result.resolved();
  wait_for_earlier_kernels();
  if (at.image >= images) return;

  auto total = Floats<width>::filled(is_max ? -infinity() : 0), best_tap = Floats<width>::filled(-1);
  const auto take = [&](int row_tap, int column_tap) {
    const int row = Rows::position(at.row, row_tap), column = Columns::position(at.column, column_tap);
    const bool is_inside = Rows::is_inside(row) && Columns::is_inside(column);
    const Index pixel = (at.image * Rows::source + row) * Columns::source + column;
    // Loading unconditionally lets the loads of a whole window be under way at once.
    const auto x = source.load<width>(is_inside ? pixel : 0, at.vector * width);
    if (!is_inside) return;
    UNROLLED for (int lane = 0; lane < width; ++lane) {
      if (!finds_tap) {
        total[lane] = is_max ? Scalar<Function::maximum>{}(total[lane], x[lane]) : total[lane] + x[lane];
      } else if (best_tap[lane] < 0 || (total[lane] == total[lane] && !(x[lane] <= total[lane]))) {
        total[lane] = x[lane];
        best_tap[lane] = row_tap * Columns::taps + column_tap;
      }
    }
  };
  constexpr WindowAxis rows = Rows::whole(), columns = Columns::whole();
  if constexpr (rows.taps * columns.taps <= 25) {
    UNROLLED for (int tap = 0; tap < Rows::taps * Columns::taps; ++tap) take(tap / Columns::taps, tap % Columns::taps);
  } else {
    const int first = columns.first_tap_from(at.column, 0), end = columns.first_tap_from(at.column, columns.source);
    for (int row = rows.first_tap_from(at.row, 0); row < rows.first_tap_from(at.row, rows.source); ++row) {
      _Pragma("unroll 8") for (int column = first; column < end; ++column) take(row, column);
    }
  }

  UNROLLED for (int lane = 0; lane < width; ++lane) {
    if (is_average) total[lane] /= fmaxf(float(rows.counted(at.row) * columns.counted(at.column)), 1);
    if (finds_tap)
      total[lane] = Result::format == ChannelFormat::unorm8 ? best_tap[lane] * (1 / 255.0f) : best_tap[lane];
  }
  result.store(at.pixel, at.vector * width, total);
}
