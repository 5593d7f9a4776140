// The register-tiled matrix product. A tile keeps its sums in registers, loads vectors from the right-hand panel,
// and broadcasts single elements from the left, which it reads where they lie.

#include "devices/cpu/kernels/tile.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

constexpr int max_vectors = registers / 8 + (registers == 15);

using MultiplyAdd = Vector (*)(Vector, Vector, Vector);
MPSNN_INLINE Vector add_product(Vector first, Vector second, Vector sum) { return xsimd::fma(first, second, sum); }

/// Each row needs a register for its pointer as well.
constexpr int max_rows(int vectors) {
  return (registers - vectors - 1) / vectors < 9 ? (registers - vectors - 1) / vectors : 9;
}

template <MultiplyAdd multiply_add, int Height, int Vectors>
void multiply_tile(const Product& product, int64_t first_row, Cursor next_weights, Cursor next_pixels) {
  prefetch_addend<Height, Vectors>(product, first_row);
  Vector sums[Height * Vectors];
  MPSNN_UNROLL
  for (int vector = 0; vector < Vectors; ++vector) {
    const Vector bias = TileRow<Vectors>(product).bias(product, vector);
    MPSNN_UNROLL
    for (int row = 0; row < Height; ++row) sums[row * Vectors + vector] = bias;
  }
  const float* right = product.right;
  const int64_t step = product.left_step;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const float* left[Height];
    if (product.left_table) {
      MPSNN_UNROLL
      for (int row = 0; row < Height; ++row) left[row] = product.left_table[segment * product.rows + first_row + row];
    } else {
      left[0] = product.left + first_row * product.left_pitch;
      MPSNN_UNROLL
      for (int row = 1; row < Height; ++row) left[row] = left[row - 1] + product.left_pitch;
    }
    const float* const end = right + product.depth * Vectors * lanes;
    for (int64_t term = product.left_offset; right != end; term += step, right += Vectors * lanes) {
      // One index for all rows. Left to itself, the compiler would advance each row's pointer instead.
      asm("" : "+r"(term));
      Vector weights[Vectors];
      MPSNN_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) weights[vector] = load(right + vector * lanes);
      if constexpr (Vectors > 1) prefetch_to_l2(next_weights.address += next_weights.step);
      if constexpr (Vectors * lanes > 32) prefetch_to_l2(next_weights.address + cache_line);
      prefetch_to_l2(next_pixels.address += next_pixels.step);
      if constexpr (Vectors * lanes <= 16 && Height >= 8) prefetch_to_l2(next_pixels.address + cache_line);
      MPSNN_UNROLL
      for (int row = 0; row < Height; ++row) {
        const Vector element(left[row][term]);
        MPSNN_UNROLL
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[row * Vectors + vector] = multiply_add(element, weights[vector], sums[row * Vectors + vector]);
        }
      }
    }
  }
  store_tile<Height, Vectors>(sums, product, first_row);
}

template <MultiplyAdd multiply_add, int Vectors, int... Heights>
void multiply_panel(const Product& product, std::integer_sequence<int, Heights...>) {
  static constexpr TileKernel tiles[] = {multiply_tile<multiply_add, Heights + 1, Vectors>...};
  run_tiles<max_rows(Vectors)>(tiles, product, product.segments * product.depth,
                               Vectors * lanes <= 16 ? 2 * cache_line : cache_line);
}

template <MultiplyAdd multiply_add, int Vectors = max_vectors>
void multiply(const Product& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * lanes) return multiply<multiply_add, Vectors - 1>(product);
  }
  multiply_panel<multiply_add, Vectors>(product, std::make_integer_sequence<int, max_rows(Vectors)>());
}

void multiply_sparse(const SparseTerm* terms, int64_t count, const float* panel, float* result) {
  // The hardware cannot guess which rows come next. Long sums go in blocks, which keeps them precise.
  constexpr int64_t width = SparseTerm::vectors * lanes, block = 512, ahead = 8;
  std::memset(result, 0, width * sizeof(float));
  for (int64_t first = 0; first < count; first += block) {
    Vector sums[SparseTerm::vectors] = {};
    for (int64_t term = first; term < smaller(first + block, count); ++term) {
      const float* const row = panel + terms[term].index * width;
      const float* const upcoming = panel + terms[smaller(term + ahead, count - 1)].index * width;
      MPSNN_UNROLL
      for (int column = 0; column < width; column += cache_line / 4) prefetch_to_l1(upcoming + column);
      MPSNN_UNROLL
      for (int vector = 0; vector < SparseTerm::vectors; ++vector)
        sums[vector] = xsimd::fma(Vector(terms[term].value), load(row + vector * lanes), sums[vector]);
    }
    MPSNN_UNROLL
    for (int vector = 0; vector < SparseTerm::vectors; ++vector)
      store(result + vector * lanes, load(result + vector * lanes) + sums[vector]);
  }
}

}  // namespace

void add_product_kernels(Kernels& kernels) {
  kernels.panel_width = max_vectors * lanes;
  kernels.multiply = multiply<add_product>;
  kernels.multiply_sparse = multiply_sparse;
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512bf16")) kernels.multiply_pairs = multiply<add_pair_products>;
#endif
}

}  // namespace mpsnn::cpu::MPSNN_ISA
