#include "ops/reduction.h"
#include "devices/cpu/kernels/vector_math.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

constexpr float infinity = __builtin_inff();

/// Combines `term(vector)` over a row, lane by lane. A sum goes block by block, so that a long row keeps its precision.
template <Function F, class Term>
MPSNN_INLINE Vector reduce_lanes(const float* row, int64_t count, const Term& term) {
  constexpr int64_t block = 64 * lanes;
  const Vector neutral(F == Function::add ? 0 : F == Function::minimum ? infinity : -infinity);
  Vector total = neutral;
  for (int64_t start = 0; start < count; start += block) {
    const int64_t size = smaller(count - start, block);
    Vector part = neutral;
    for_each_vector(size, [&](int64_t index, auto access) MPSNN_LAMBDA {
      Vector value = term(access.load(row + start + index));
      if constexpr (std::is_same_v<decltype(access), Part>) value = first_lanes(value, size - index, neutral);
      part = apply<F>(part, value);
    });
    total = apply<F>(total, part);
  }
  return total;
}

/// Row i's total goes to lane i, for up to a vector of rows. `term(row, vector)` is what is combined.
template <Function F, class Term>
MPSNN_INLINE Vector reduce_each(Rows source, int64_t rows, int64_t columns, const Term& term) {
  Vector totals[lanes] = {};
  for (int64_t row = 0; row < rows; ++row) {
    totals[row] = reduce_lanes<F>(source[row], columns, [&](Vector value) MPSNN_LAMBDA { return term(row, value); });
  }
  // Each stage halves the vectors, and the lanes that each row has in them.
  MPSNN_UNROLL
  for (int half = lanes / 2; half > 0; half /= 2) {
    MPSNN_UNROLL
    for (int index = 0; index < half; ++index) {
      totals[index] = apply<F>(interleave<0>(totals[index], totals[index + half]),
                               interleave<1>(totals[index], totals[index + half]));
    }
  }
  return totals[0];
}

template <Function F>
void reduce_rows(Rows source, int64_t rows, int64_t columns, float* result) {
  for_each_part(rows, [&](int64_t first, Part access) MPSNN_LAMBDA {
    access.store(result + first, reduce_each<F>(source.from(first), smaller(rows - first, lanes), columns,
                                                [](int64_t, Vector value) MPSNN_LAMBDA { return value; }));
  });
}

void softmax(bool logarithm, Rows source, int64_t rows, int64_t columns, Rows result) {
  // Each stage takes several rows, since one short row is a chain of long latencies.
  constexpr int64_t most = 16;
  const int64_t together = columns > 256 ? 1 : most;
  for (int64_t first = 0; first < rows; first += together) {
    const int64_t count = smaller(rows - first, together);
    const Rows from = source.from(first), to = result.from(first);
    float peaks[most], totals[most] = {};
    reduce_rows<Function::maximum>(from, count, columns, peaks);
    for (int64_t row = 0; row < count; ++row) {
      for_each_part(columns, [&](int64_t index, Part access) MPSNN_LAMBDA {
        access.store(to[row] + index, VectorMath::exp(access.load(from[row] + index) - Vector(peaks[row])));
      });
    }
    reduce_rows<Function::add>(to, count, columns, totals);
    for (int64_t row = 0; row < count; row += lanes) {
      store(totals + row, logarithm ? VectorMath::log(load(totals + row)) : Vector(1.0f) / load(totals + row));
    }
    for (int64_t row = 0; row < count; ++row) {
      const Vector peak(peaks[row]), total(totals[row]);
      for_each_vector(columns, [&](int64_t index, auto access) MPSNN_LAMBDA {
        access.store(to[row] + index, logarithm ? (access.load(from[row] + index) - peak) - total
                                                : access.load(to[row] + index) * total);
      });
    }
  }
}

/// Merges the moments of `Count` more rows into those of `done` rows, by Chan's formula.
template <int Count>
MPSNN_INLINE void add_rows(Rows source, int64_t done, int64_t columns, float* mean, float* squares) {
  const Vector share(Count / static_cast<float>(done + Count)), weight = share * Vector(static_cast<float>(done));
  for_each_vector(columns, [&](int64_t column, auto access) MPSNN_LAMBDA {
    Vector values[Count], sum(0.0f), own_squares(0.0f);
    MPSNN_UNROLL
    for (int row = 0; row < Count; ++row) sum += values[row] = access.load(source[done + row] + column);
    const Vector own_mean = sum * Vector(1.0f / Count);
    MPSNN_UNROLL
    for (const Vector value : values) own_squares = xsimd::fma(value - own_mean, value - own_mean, own_squares);
    const Vector before = access.load(mean + column), shift = own_mean - before;
    access.store(mean + column, xsimd::fma(shift, share, before));
    access.store(squares + column, access.load(squares + column) + xsimd::fma(shift * weight, shift, own_squares));
  });
}

void column_moments(Rows source, int64_t rows, int64_t columns, float* mean, float* squares) {
  std::memset(mean, 0, columns * sizeof(float));
  std::memset(squares, 0, columns * sizeof(float));
  int64_t done = 0;
  for (; done + 8 <= rows; done += 8) add_rows<8>(source, done, columns, mean, squares);
  for (; done < rows; ++done) add_rows<1>(source, done, columns, mean, squares);
}

void row_moments(Rows source, int64_t rows, int64_t columns, float* mean, float* squares) {
  for (int64_t first = 0, together = columns > 256 ? 1 : lanes; first < rows; first += together) {
    const int64_t count = smaller(rows - first, together);
    const Part access(count);
    reduce_rows<Function::add>(source.from(first), count, columns, mean + first);
    access.store(mean + first, access.load(mean + first) / static_cast<float>(columns));
    access.store(squares + first, reduce_each<Function::add>(
                                      source.from(first), count, columns, [&](int64_t row, Vector value) MPSNN_LAMBDA {
                                        return (value - mean[first + row]) * (value - mean[first + row]);
                                      }));
  }
}

}  // namespace

void add_reduction_kernels(Kernels& kernels) {
  kernels.reduce_rows = [](Combine combine, Rows source, int64_t rows, int64_t columns, float* result) {
    (combine == Combine::sum   ? reduce_rows<Function::add>
     : combine == Combine::min ? reduce_rows<Function::minimum>
                               : reduce_rows<Function::maximum>)(source, rows, columns, result);
  };
  kernels.softmax = softmax;
  kernels.column_moments = column_moments;
  kernels.row_moments = row_moments;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
