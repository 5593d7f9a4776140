#include "devices/cpu/operator.h"

namespace mpsnn::cpu {
namespace {

/// Within a part, moments are merged in float32, which this many rows keep accurate.
constexpr int64_t max_part_rows = 4096;

std::unique_ptr<Operator> make_row_moments(const Job& job, int64_t rows, int64_t columns) {
  const Split tasks = Split::among(job.threads, rows, elements_per_task / columns);
  return as_operator([=, kernels = job.kernels](const Frame& frame) {
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      const int64_t first = tasks.start(task), count = tasks.size(task);
      float* const variance = frame.output(1).data + first;
      kernels->row_moments({frame.input().data + first * columns, columns}, count, columns,
                           frame.output(0).data + first, variance);
      for (int64_t row = 0; row < count; ++row) variance[row] /= static_cast<float>(columns);
    });
  });
}

}  // namespace

std::unique_ptr<Operator> make_operator(const Moments&, const Job& job) {
  const int64_t images = job.input().shape[0], rows = job.input().shape[1], channels = job.input().shape[2];
  if (channels == 1) return make_row_moments(job, images, rows);

  Split parts =
      Split::among(static_cast<int>(ceil_divide(job.threads, images)), rows, 2 * elements_per_task / channels);
  parts.count = std::max(parts.count, ceil_divide(rows, max_part_rows));
  const Split tasks = Split::among(job.threads, images * parts.count, elements_per_task / (parts.longest() * channels));
  const int64_t pitch = aligned(channels);
  const auto run = [=, kernels = job.kernels](const Frame& frame) {
    const Rows means{frame.shared, 2 * pitch}, squares = means.from(0, pitch);
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      for (int64_t index = tasks.start(task); index < tasks.start(task + 1); ++index) {
        const int64_t part = index % parts.count, first = index / parts.count * rows + parts.start(part);
        kernels->column_moments({frame.input().data + first * channels, channels}, parts.size(part), channels,
                                means[index], squares[index]);
      }
    });
    std::vector<double> mean(channels), total(channels);
    for (int64_t image = 0; image < images; ++image) {
      std::ranges::fill(mean, 0);
      std::ranges::fill(total, 0);
      for (int64_t part = 0; part < parts.count; ++part) {
        const double done = static_cast<double>(parts.start(part)),
                     share = static_cast<double>(parts.size(part)) / static_cast<double>(parts.start(part + 1));
        const int64_t index = image * parts.count + part;
        for (int64_t channel = 0; channel < channels; ++channel) {
          const double shift = means[index][channel] - mean[channel];
          mean[channel] += shift * share;
          total[channel] += squares[index][channel] + shift * shift * share * done;
        }
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        frame.output(0)[image][channel] = static_cast<float>(mean[channel]);
        frame.output(1)[image][channel] = static_cast<float>(total[channel] / static_cast<double>(rows));
      }
    }
  };
  return as_operator(run, {.shared = images * parts.count * 2 * pitch});
}

std::unique_ptr<Operator> make_operator(const Softmax& op, const Job& job) {
  const int64_t columns = job.input().shape[-1];
  const Split tasks =
      Split::among(job.threads, job.input().shape.elements() / columns, elements_per_task / 2 / aligned(columns));
  return as_operator([=, kernels = job.kernels](const Frame& frame) {
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      kernels->softmax(op.logarithm, frame.input().from(tasks.start(task)), tasks.size(task), columns,
                       frame.output().from(tasks.start(task)));
    });
  });
}

std::unique_ptr<Operator> make_operator(const Random& op, const Job& job) {
  const Split tasks = Split::among(job.threads, op.shape.elements(), elements_per_task);
  return as_operator([=, kernels = job.kernels](const Frame& frame) {
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      kernels->random(op.stream(frame.input().data), tasks.start(task), tasks.size(task),
                      frame.output().data + tasks.start(task));
    });
  });
}

}  // namespace mpsnn::cpu
