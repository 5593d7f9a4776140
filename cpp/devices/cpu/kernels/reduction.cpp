#include "ops/reduction.h"
#include "devices/cpu/kernels/vector_math.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

constexpr float infinity = __builtin_inff();

/// Combines `term(vector)` over a row. A sum goes block by block, so that a long row keeps its precision.
template <Function F, class Term>
MPSNN_INLINE float reduce_row(const float* row, int64_t count, const Term& term) {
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
  if constexpr (F == Function::add) return xsimd::reduce_add(total);
  if (!xsimd::all(total == total)) return __builtin_nanf("");
  return F == Function::minimum ? xsimd::reduce_min(total) : xsimd::reduce_max(total);
}

template <Function F>
MPSNN_INLINE float reduce_row(const float* row, int64_t count) {
  return reduce_row<F>(row, count, [](Vector value) MPSNN_LAMBDA { return value; });
}

void reduce_rows(Combine combine, Rows source, int64_t rows, int64_t columns, float* result) {
  for (int64_t row = 0; row < rows; ++row) {
    result[row] = combine == Combine::sum   ? reduce_row<Function::add>(source[row], columns)
                  : combine == Combine::min ? reduce_row<Function::minimum>(source[row], columns)
                                            : reduce_row<Function::maximum>(source[row], columns);
  }
}

void softmax(bool logarithm, Rows source, int64_t rows, int64_t columns, Rows result) {
  // Each stage takes several rows, since one short row is a chain of long latencies.
  constexpr int64_t most = 16;
  const int64_t together = columns > 256 ? 1 : most;
  for (int64_t first = 0; first < rows; first += together) {
    const int64_t count = smaller(rows - first, together);
    const Rows from = source.from(first), to = result.from(first);
    float peaks[most], totals[most] = {};
    for (int64_t row = 0; row < count; ++row) peaks[row] = reduce_row<Function::maximum>(from[row], columns);
    for (int64_t row = 0; row < count; ++row) {
      for_each_part(columns, [&](int64_t index, Part access) MPSNN_LAMBDA {
        access.store(to[row] + index, VectorMath::exp(access.load(from[row] + index) - Vector(peaks[row])));
      });
    }
    for (int64_t row = 0; row < count; ++row) totals[row] = reduce_row<Function::add>(to[row], columns);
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
  for (int64_t row = 0; row < rows; ++row) {
    mean[row] = reduce_row<Function::add>(source[row], columns) / static_cast<float>(columns);
    const Vector centre(mean[row]);
    squares[row] = reduce_row<Function::add>(
        source[row], columns, [&](Vector value) MPSNN_LAMBDA { return (value - centre) * (value - centre); });
  }
}

}  // namespace

void add_reduction_kernels(Kernels& kernels) {
  kernels.reduce_rows = reduce_rows;
  kernels.softmax = softmax;
  kernels.column_moments = column_moments;
  kernels.row_moments = row_moments;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
