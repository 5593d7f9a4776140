#include "devices/cpu/operator.h"

namespace mpsnn::cpu {
namespace {

SparseAxis sparse(const Taps& taps) {
  return {taps.starts.data(), taps.indices.data(), taps.weights.data(), taps.source, taps.results()};
}

std::unique_ptr<Operator> make_resampling(Resample op, bool is_max, const Job& job) {
  const int64_t channels = job.input().shape[3], height = op.rows.results(), width = op.columns.results();
  const int64_t line = op.columns.source * channels,
                row_work = width * channels + line * std::ssize(op.rows.indices) / height;
  const Split tasks = Split::among(job.threads, job.input().shape[0] * height, 2 * elements_per_task / row_work);
  auto run = [=, op = std::move(op), kernels = job.kernels](const Frame& frame) {
    const SparseAxis rows = sparse(op.rows), columns = sparse(op.columns);
    frame.for_each(tasks.count, [&](int64_t task, float* scratch) {
      for (int64_t row = tasks.start(task), end = tasks.start(task + 1); row < end; ++row) {
        kernels->resample_row(is_max, frame.input().from(row / height * rows.source * columns.source), rows, columns,
                              channels, row % height, scratch, frame.output().from(row * width));
      }
    });
  };
  auto resampling = as_operator(std::move(run), {.per_thread = line});
  resampling->rounds = is_max && job.input().format == job.output().format;
  return resampling;
}

}  // namespace

std::unique_ptr<Operator> make_operator(const Resample& op, const Job& job) { return make_resampling(op, false, job); }

std::unique_ptr<Operator> make_operator(const Pooling& op, const Job& job) {
  return make_resampling(as_resample(op.window, op.type == Pooling::Type::average), op.type == Pooling::Type::max, job);
}

std::unique_ptr<Operator> make_operator(const MaxPoolingGradient& op, const Job& job) {
  const Shape shape = job.output().shape;
  const WindowAxis axis = op.window.rows;
  // Windows may overlap, so a task takes whole images, and some of their channels if images are few.
  const int64_t groups = std::min(ceil_divide(job.threads, shape[0]), ceil_divide(shape[3], 16));
  const int64_t group_size = round_up(ceil_divide(shape[3], groups), 16),
                group_count = ceil_divide(shape[3], group_size);
  const Split tasks =
      Split::among(job.threads, shape[0] * group_count, elements_per_task / (shape[1] * shape[2] * group_size));
  return as_operator([=, windows = as_resample(op.window, false), kernels = job.kernels](const Frame& frame) {
    const SparseAxis rows = sparse(windows.rows), columns = sparse(windows.columns);
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      for (int64_t part = tasks.start(task); part < tasks.start(task + 1); ++part) {
        const int64_t image = part / group_count, channel = part % group_count * group_size;
        const int64_t channels = std::min(group_size, shape[3] - channel), first_pixel = image * shape[1] * shape[2];
        const Rows result = frame.output().from(first_pixel, channel);
        // Rows are cleared just before the first window that reaches them, while they can stay in the cache.
        int64_t cleared = 0;
        const auto clear_up_to = [&](int64_t row) {
          float zero = 0;
          if (row > cleared)
            kernels->copy({&zero, 0, 0}, {result[cleared * shape[2]], result.pitch, 1}, (row - cleared) * shape[2],
                          channels);
          cleared = std::max(cleared, row);
        };
        for (int64_t row = 0; row < rows.results; ++row) {
          clear_up_to(std::min(axis.position(row, 0) + axis.extent(), shape[1]));
          kernels->max_pooling_gradient_row(
              frame.input(1).from(first_pixel, channel), rows, columns, channels, row,
              frame.input(0).from((image * rows.results + row) * columns.results, channel), result);
        }
        clear_up_to(shape[1]);
      }
    });
  });
}

}  // namespace mpsnn::cpu
