// A matrix product with a third fewer multiplications, for cores whose adders are separate from their multipliers.
//
//   x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1                                          (Winograd, 1968)
//
// The last two products depend on one side each, so they are summed beforehand. Two terms of every three are crossed
// in this way and the third is not, which keeps the adders and the multipliers equally busy.
//
// A sum x + w keeps the bits of both only if they are about as large. So each row on the left, each column on the
// right and each term is scaled by a power of two, which is exact.

#include "devices/cpu/kernels/tile.h"

namespace mpsnn::cpu::MPSNN_ISA {

#if defined(__AVX512F__)
namespace {

constexpr int64_t width = CrossedMatrix::width, chunk = CrossedMatrix::chunk;
constexpr int max_rows = 12, panel_vectors = width / lanes;

/// The power of two nearest to the square root, to within a factor of 1.5.
MPSNN_INLINE float root_scale(float square) {
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, square) + (128u << 23)) >> 24 << 23);
}
/// Whether the terms of a mean square were far from overflow, and none that matters was lost to underflow.
MPSNN_INLINE bool is_ordinary(float square) { return square > 0x1p-100f && square < 0x1p100f; }
MPSNN_INLINE float inverse_or_zero(float scale) { return scale == 0 ? 0 : 1 / scale; }

/// Calls `visit(weights, scale)` for each term of a panel, with the term's place among the scales.
template <class Visit>
MPSNN_INLINE void for_each_term(const CrossedMatrix& matrix, float* packed, int64_t panel, const Visit& visit) {
  float* weights = packed + matrix.terms_start(panel, 0);
  for (int64_t segment = 0; segment < matrix.segments; ++segment) {
    for (int64_t term = 0; term < matrix.padded_depth(); ++term, weights += width) {
      visit(weights, packed[segment * matrix.chunks_per_segment() * chunk + term]);
    }
  }
}

/// Sets the scales of a panel's columns, and adds their scaled squares to the terms' scales.
void measure_panel(const CrossedMatrix& matrix, float* packed, int64_t panel) {
  Vector largest[panel_vectors] = {}, squares[panel_vectors] = {}, inverses[panel_vectors];
  float* const scales = packed + matrix.panel_start(panel);
  const auto invert = [&] {
    for (int vector = 0; vector < panel_vectors; ++vector) {
      const Vector scale = load(scales + vector * lanes);
      inverses[vector] = xsimd::select(scale == Vector(0.0f), scale, 1 / scale);
    }
  };
  // A dead filter's weights can be too small to square, so the largest comes first.
  for_each_term(matrix, packed, panel, [&](const float* weights, float&) MPSNN_LAMBDA {
    for (int vector = 0; vector < panel_vectors; ++vector)
      largest[vector] = at_least(xsimd::abs(load(weights + vector * lanes)), largest[vector]);
  });
  for (int vector = 0; vector < panel_vectors; ++vector) {
    const Vector power = at_least(largest[vector] & Vector(INFINITY), Vector(0x1p-110f));
    store(scales + vector * lanes, xsimd::select(largest[vector] == Vector(0.0f), largest[vector], power));
  }
  invert();
  for_each_term(matrix, packed, panel, [&](const float* weights, float&) MPSNN_LAMBDA {
    for (int vector = 0; vector < panel_vectors; ++vector) {
      const Vector scaled = load(weights + vector * lanes) * inverses[vector];
      squares[vector] = xsimd::fma(scaled, scaled, squares[vector]);
    }
  });
  for (int64_t column = 0; column < width; ++column) {
    scales[column] *= root_scale(squares[column / lanes].get(column % lanes) / (matrix.segments * matrix.depth));
  }
  invert();
  for_each_term(matrix, packed, panel, [&](float* weights, float& term_squares) MPSNN_LAMBDA {
    Vector sum(0.0f);
    for (int vector = 0; vector < panel_vectors; ++vector) {
      const Vector scaled = load(weights + vector * lanes) * inverses[vector];
      store(weights + vector * lanes, scaled);
      sum = xsimd::fma(scaled, scaled, sum);
    }
    term_squares += xsimd::reduce_add(sum);
  });
}

/// Applies the terms' scales to a panel, and sums the products of its pairs. `gaps` counts each term's weights that are
/// next to nothing. Returns the most that a column has.
float finish_panel(const CrossedMatrix& matrix, float* packed, int64_t panel, float* gaps) {
  float* const header = packed + matrix.panel_start(panel);
  Vector column_gaps[panel_vectors] = {}, products[panel_vectors] = {};
  int64_t term = 0;
  for_each_term(matrix, packed, panel, [&](float* weights, float& scale) MPSNN_LAMBDA {
    const Vector inverse(inverse_or_zero(scale));
    for (int vector = 0; vector < panel_vectors; ++vector) {
      const Vector scaled = load(weights + vector * lanes) * inverse;
      store(weights + vector * lanes, scaled);
      if (term % 3 == 1)
        products[vector] = xsimd::fnma(scaled, load(weights - width + vector * lanes), products[vector]);
      const auto is_gap = (xsimd::abs(scaled) < Vector(0x1p-10f)) & (load(header + vector * lanes) != Vector(0.0f)) &
                          (inverse != Vector(0.0f));
      column_gaps[vector] += xsimd::select(is_gap, Vector(1.0f), Vector(0.0f));
      gaps[term] += static_cast<float>(__builtin_popcountll(is_gap.mask()));
    }
    ++term;
  });
  for (int vector = 0; vector < panel_vectors; ++vector) store(header + width + vector * lanes, products[vector]);
  return xsimd::reduce_max(xsimd::max(column_gaps[0], column_gaps[1]));
}

bool balance(const CrossedMatrix& matrix, float* packed, float* gaps) {
  const int64_t terms = matrix.terms();
  std::memset(packed, 0, matrix.chunks() * chunk * sizeof(float));
  std::memset(gaps, 0, terms * sizeof(float));
  for (int64_t panel = 0; panel < matrix.panels(); ++panel) {
    for (int64_t segment = 0; segment < matrix.segments; ++segment) {
      std::memset(packed + matrix.terms_start(panel, segment) + matrix.depth * width, 0,
                  (matrix.padded_depth() - matrix.depth) * width * sizeof(float));
    }
    measure_panel(matrix, packed, panel);
  }
  bool is_even = true;
  for (int64_t term = 0; term < matrix.chunks() * chunk; ++term) {
    is_even &= packed[term] < INFINITY;
    // After a ReLU every x0 x1 is positive. Signs that alternate keep their sum, and its rounding error, small.
    packed[term] =
        root_scale(packed[term] / matrix.columns + 0x1p-80f) * (term % 6 == 0 ? -1 : 1) * (packed[term] != 0);
  }
  for (int64_t panel = 0; panel < matrix.panels(); ++panel) {
    is_even &= finish_panel(matrix, packed, panel, gaps) * 8 <= terms;
  }
  for (int64_t term = 0; term < terms; ++term) is_even &= gaps[term] * 8 <= matrix.columns;
  return is_even;
}

MPSNN_INLINE const float* left_row(const Product& product, int64_t segment, int64_t row) {
  return product.left_offset + (product.left_table ? product.left_table[segment * product.rows + row]
                                                   : product.left + row * product.left_pitch);
}

MPSNN_INLINE bool is_all_zero(const float* row, int64_t chunks, int64_t chunk_step) {
  for (int64_t vector = 0; vector < 3 * chunks; ++vector) {
    if (xsimd::any(load(row + vector / 3 * chunk_step + vector % 3 * lanes) != Vector(0.0f))) return false;
  }
  return true;
}

bool prepare(const CrossedMatrix& given, const float* packed, const Product& product, float* prepared) {
  const CrossedMatrix matrix = given;
  const int64_t chunk_step = product.rows * chunk, last = (matrix.chunks_per_segment() - 1) * chunk;
  const auto part = [&](int vector) MPSNN_LAMBDA {
    const int64_t count = matrix.depth - last - vector * lanes;
    return Part(count < 0 ? 0 : smaller(count, lanes));
  };
  const Part ragged[] = {part(0), part(1), part(2)};
  const float share = 1.0f / static_cast<float>(matrix.segments * matrix.depth);
  bool can_cross = true;
  const int64_t ahead = 1 + 1024 / (matrix.segments * matrix.depth);
  for (int64_t row = 0; row < product.rows; ++row) {
    float* const first = prepared + matrix.rows_start(product.rows) + row * chunk;
    float* result = first;
    const float* scales = packed;
    Vector squares[3] = {}, products[3] = {};
    int64_t distance = 0;
    const auto take = [&](const float* source, const auto& access) MPSNN_LAMBDA {
      Vector values[3];
      MPSNN_UNROLL
      for (int vector = 0; vector < 3; ++vector) {
        values[vector] = access[vector].load(source + vector * lanes) * load(scales + vector * lanes);
        store(result + vector * lanes, values[vector]);
        squares[vector] = xsimd::fma(values[vector], values[vector], squares[vector]);
      }
      MPSNN_UNROLL
      for (int vector = 0; vector < 3; ++vector) {
        products[vector] =
            xsimd::fnma(values[vector], next_lanes(values[vector], values[(vector + 1) % 3]), products[vector]);
      }
      MPSNN_UNROLL
      for (int vector = 0; vector < 3; ++vector) prefetch_to_l1(source + distance + vector * lanes);
      result += chunk_step;
      scales += chunk;
    };
    for (int64_t segment = 0; segment < matrix.segments; ++segment) {
      const float* const source = left_row(product, segment, row);
      distance = left_row(product, segment, smaller(row + ahead, product.rows - 1)) - source;
      for (int64_t term = 0; term < last; term += chunk) take(source + term, std::array<Whole, 3>());
      take(source + last, ragged);
    }

    const float square = xsimd::reduce_add(squares[0] + squares[1] + squares[2]) * share;
    float& scale = prepared[2 * row];
    float& offset = prepared[2 * row + 1];
    if (!is_ordinary(square)) [[unlikely]] {
      const bool is_zero = is_all_zero(first, matrix.chunks(), chunk_step);
      can_cross &= is_zero;
      scale = !is_zero;
      offset = 0;
      continue;
    }
    scale = root_scale(square);
    const float inverse = __builtin_bit_cast(float, (254u << 23) - __builtin_bit_cast(uint32_t, scale));
    // Lane i of vector v holds term 16 v + i of a chunk, and a pair starts at every third term.
    const Vector starts = pick_lanes<0x9249>(products[0], pick_lanes<0x4924>(products[1], products[2]));
    offset = xsimd::reduce_add(starts) * inverse * inverse;
    for (float* values = first; values != result; values += chunk_step) {
      MPSNN_UNROLL
      for (int vector = 0; vector < 3; ++vector)
        store(values + vector * lanes, load(values + vector * lanes) * inverse);
    }
  }
  return can_cross;
}

template <bool Crosses, int Height, int Vectors>
void multiply_tile(const Product& product, int64_t first_row, Cursor next_weights, Cursor next_pixels) {
  prefetch_addend<Height, Vectors>(product, first_row);
  if (product.fetches_results) {
    for_each_pixel<Height>(product, product.destination.result, first_row, [](int, const float* pixel) MPSNN_LAMBDA {
      prefetch_to_write(pixel + width);
      prefetch_to_write(pixel + width + lanes);
    });
  }
  const float* const row_headers = product.left + 2 * first_row;
  Vector sums[Height * Vectors];
  MPSNN_UNROLL
  for (int sum = 0; sum < Height * Vectors; ++sum) {
    sums[sum] = Crosses ? load(product.right + width + sum % Vectors * lanes) + row_headers[sum / Vectors * 2 + 1]
                        : Vector(0.0f);
  }

  const float* right = product.right + 2 * width;
  const float* next_chunk = product.left + CrossedMatrix::rows_start(product.rows) + first_row * chunk;
  const int64_t chunk_step = product.rows * chunk, depth = product.depth;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    for (int64_t terms = depth; terms > 0; terms -= chunk) {
      const float* left = next_chunk;
      next_chunk += chunk_step;
      const float* upcoming = next_chunk;
      for (const float* const end = left + smaller(terms, chunk); left < end; left += 3, right += 3 * width) {
        Vector weights[2 * Vectors];
        MPSNN_UNROLL
        for (int vector = 0; vector < 2 * Vectors; ++vector)
          weights[vector] = load(right + vector / Vectors * width + vector % Vectors * lanes);
        prefetch_to_l2(next_weights.address += next_weights.step);
        prefetch_to_l2(next_weights.address + cache_line);
        prefetch_to_l2(next_pixels.address += next_pixels.step);
        prefetch_to_l1(upcoming);
        prefetch_to_l1(upcoming + lanes);
        upcoming += 3 * Height;
        MPSNN_UNROLL
        for (int row = 0; row < Height; ++row) {
          const Vector first(left[row * chunk]), second(left[row * chunk + 1]);
          MPSNN_UNROLL
          for (int vector = 0; vector < Vectors; ++vector) {
            Vector& sum = sums[row * Vectors + vector];
            sum = Crosses ? add_product_of_sums(first, weights[Vectors + vector], second, weights[vector], sum)
                          : xsimd::fma(first, weights[vector], xsimd::fma(second, weights[Vectors + vector], sum));
          }
        }
        MPSNN_UNROLL
        for (int vector = 0; vector < Vectors; ++vector) weights[vector] = load(right + 2 * width + vector * lanes);
        MPSNN_UNROLL
        for (int row = 0; row < Height; ++row) {
          const Vector third(left[row * chunk + 2]);
          MPSNN_UNROLL
          for (int vector = 0; vector < Vectors; ++vector) {
            sums[row * Vectors + vector] = add_product_in_order(third, weights[vector], sums[row * Vectors + vector]);
          }
        }
      }
    }
  }
  MPSNN_UNROLL
  for (int vector = 0; vector < Vectors; ++vector) {
    const Vector scale = load(product.right + vector * lanes), bias = TileRow<Vectors>(product).bias(product, vector);
    MPSNN_UNROLL
    for (int row = 0; row < Height; ++row) {
      Vector& sum = sums[row * Vectors + vector];
      sum = xsimd::fma(sum * row_headers[2 * row], scale, bias);
    }
  }
  store_tile<Height, Vectors>(sums, product, first_row);
}

template <int Vectors, int... Heights>
void multiply_panel(const Product& product, bool crosses, std::integer_sequence<int, Heights...>) {
  static constexpr TileKernel crossed[] = {multiply_tile<true, Heights + 1, Vectors>...};
  static constexpr TileKernel plain[] = {multiply_tile<false, 1, Vectors>};
  const int64_t steps = product.segments * ((product.depth + 2) / 3);
  crosses ? run_tiles<max_rows>(crossed, product, steps, cache_line) : run_tiles<1>(plain, product, steps, cache_line);
}

void multiply(const Product& product, bool crosses) {
  constexpr auto heights = std::make_integer_sequence<int, max_rows>();
  product.columns > lanes ? multiply_panel<2>(product, crosses, heights) : multiply_panel<1>(product, crosses, heights);
}

}  // namespace
#endif

void add_crossed_kernels([[maybe_unused]] Kernels& kernels) {
#if defined(__AVX512F__)
  // Intel's cores add and multiply on the same two ports, where crossing would be slower.
  if (__builtin_cpu_is("amd")) kernels.crossed = {balance, prepare, multiply};
#endif
}

}  // namespace mpsnn::cpu::MPSNN_ISA
