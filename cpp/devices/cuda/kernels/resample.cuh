// A separable linear map of pixels. Each axis is a sparse matrix in compressed rows, as Taps in ops/resample.h.

struct Taps {
  const int *starts, *indices;
  const float* weights;
};

struct Arguments {
  Source source;
  Taps rows, columns;
  Result result;
};

KERNEL(256)(const Arguments arguments) {
  const Place<Count, result_height, result_width, channels / width> at;
  const Source source = arguments.source.resolved();
  const Result result = arguments.result.resolved();
  const Taps rows = arguments.rows, columns = arguments.columns;
  const int first_row = rows.starts[at.row], end_row = rows.starts[at.row + 1];
  const int first_column = columns.starts[at.column], end_column = columns.starts[at.column + 1];
  wait_for_earlier_kernels();
  if (at.image >= images) return;

  auto total = Floats<width>::filled(0);
  for (int row = first_row; row < end_row; ++row) {
    const Index line = (at.image * source_height + rows.indices[row]) * source_width;
    _Pragma("unroll 2") for (int column = first_column; column < end_column; ++column) {
      const auto x = source.load<width>(line + columns.indices[column], at.vector * width);
      const float weight = rows.weights[row] * columns.weights[column];
      UNROLLED for (int lane = 0; lane < width; ++lane) total[lane] = fmaf(weight, x[lane], total[lane]);
    }
  }
  result.store(at.pixel, at.vector * width, total);
}
