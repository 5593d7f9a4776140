// Pools and resampling are separable: one pass merges the source rows of a result row, and a second its pixels.

#include "devices/cpu/kernels/vector_math.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

/// Merges the runs of `count` elements that one result of `axis` takes from `source`.
template <bool IsMax>
MPSNN_INLINE void merge(Rows source, const SparseAxis& axis, int64_t index, int64_t count, float* result) {
  const int64_t first = axis.starts[index], last = axis.starts[index + 1];
  const auto merge_vectors = [&]<int Count>(int64_t offset, auto access) MPSNN_LAMBDA {
    Vector totals[Count];
    MPSNN_UNROLL
    for (Vector& total : totals) total = Vector(IsMax ? -__builtin_inff() : 0);
    for (int64_t tap = first; tap < last; ++tap) {
      const float* const run = source[axis.indices[tap]] + offset;
      const Vector weight(axis.weights[tap]);
      MPSNN_UNROLL
      for (int vector = 0; vector < Count; ++vector) {
        const Vector value = access.load(run + vector * lanes);
        totals[vector] = IsMax ? xsimd::select(value == value, at_least(totals[vector], value), value)
                               : xsimd::fma(value, weight, totals[vector]);
      }
    }
    MPSNN_UNROLL
    for (int vector = 0; vector < Count; ++vector) access.store(result + offset + vector * lanes, totals[vector]);
  };
  int64_t done = 0;
  for (; done + 4 * lanes <= count; done += 4 * lanes) merge_vectors.template operator()<4>(done, Whole{});
  for_each_vector(count - done, [&](int64_t offset, auto access)
                                    MPSNN_LAMBDA { merge_vectors.template operator()<1>(done + offset, access); });
}

template <bool IsMax>
void resample_row(Rows image, const SparseAxis& rows, const SparseAxis& given_columns, int64_t channels, int64_t row,
                  float* line, Rows result) {
  const SparseAxis columns = given_columns;
  const int64_t first = rows.starts[row], row_pitch = columns.source * image.pitch;
  Rows merged{line, channels};
  if (rows.starts[row + 1] == first + 1 && rows.weights[first] == 1) {
    merged = image.from(rows.indices[first] * columns.source);
  } else if (image.pitch == channels) {
    merge<IsMax>({image.data, row_pitch}, rows, row, row_pitch, line);
  } else {
    for (int64_t column = 0; column < columns.source; ++column)
      merge<IsMax>({image[column], row_pitch}, rows, row, channels, merged[column]);
  }
  for (int64_t column = 0; column < columns.results; ++column)
    merge<IsMax>(merged, columns, column, channels, result[column]);
}

void max_pooling_gradient_row(Rows image, const SparseAxis& given_rows, const SparseAxis& given_columns,
                              int64_t channels, int64_t row, Rows gradient, Rows result) {
  const SparseAxis rows = given_rows, columns = given_columns;
  for (int64_t column = 0; column < columns.results; ++column) {
    // Calls `use(pixel, number)` for each pixel of the window, with its number in the window.
    const auto for_each_pixel = [&](const auto& use) MPSNN_LAMBDA {
      Vector number(0.0f);
      for (int64_t y = rows.starts[row]; y < rows.starts[row + 1]; ++y) {
        for (int64_t x = columns.starts[column]; x < columns.starts[column + 1]; ++x, number += Vector(1.0f)) {
          use(rows.indices[y] * columns.source + columns.indices[x], number);
        }
      }
    };
    for_each_vector(channels, [&](int64_t channel, auto access) MPSNN_LAMBDA {
      Vector best(-__builtin_inff()), winner(0.0f);
      for_each_pixel([&](int64_t pixel, Vector number) MPSNN_LAMBDA {
        const Vector value = access.load(image[pixel] + channel);
        const auto wins = (value > best) | xsimd::isnan(value);
        best = xsimd::select(wins, value, best);
        winner = xsimd::select(wins, number, winner);
      });
      const Vector incoming = access.load(gradient[column] + channel);
      for_each_pixel([&](int64_t pixel, Vector number) MPSNN_LAMBDA {
        float* const total = result[pixel] + channel;
        access.store(total, access.load(total) + xsimd::select(winner == number, incoming, Vector(0.0f)));
      });
    });
  }
}

}  // namespace

void add_resample_kernels(Kernels& kernels) {
  kernels.resample_row = [](bool is_max, Rows image, const SparseAxis& rows, const SparseAxis& columns,
                            int64_t channels, int64_t row, float* line, Rows result) {
    (is_max ? resample_row<true> : resample_row<false>)(image, rows, columns, channels, row, line, result);
  };
  kernels.max_pooling_gradient_row = max_pooling_gradient_row;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
