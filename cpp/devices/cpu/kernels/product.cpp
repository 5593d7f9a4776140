// The register-tiled matrix product. A tile keeps its sums in registers, loads vectors from the right-hand panel,
// and broadcasts single elements from the left, which it reads where they lie.

#include "devices/cpu/kernels/activation.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

constexpr int max_vectors = registers / 8 + (registers == 15);
constexpr int64_t cache_line = 64;

using MultiplyAdd = Vector (*)(Vector, Vector, Vector);
MPSNN_INLINE Vector add_product(Vector first, Vector second, Vector sum) { return xsimd::fma(first, second, sum); }

/// Each row needs a register for its pointer as well.
constexpr int max_rows(int vectors) {
  return (registers - vectors - 1) / vectors < 10 ? (registers - vectors - 1) / vectors : 10;
}

template <int Height, int Vectors>
MPSNN_INLINE void store_tile(Vector (&sums)[Height * Vectors], const Product& product, const int64_t (&rows)[Height]) {
  const Destination destination = product.destination;
  const Part last(product.columns - (Vectors - 1) * lanes);
  const auto load_vector = [&](const float* row, int vector) MPSNN_LAMBDA {
    return vector + 1 < Vectors ? load(row + vector * lanes) : last.load(row + vector * lanes);
  };
  if (destination.bias) {
    MPSNN_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      const Vector bias = load_vector(destination.bias, vector);
      MPSNN_UNROLL
      for (int row = 0; row < Height; ++row) sums[row * Vectors + vector] += bias;
    }
  }
  if (destination.addend.data) {
    MPSNN_UNROLL
    for (int sum = 0; sum < Height * Vectors; ++sum)
      sums[sum] += load_vector(destination.addend[rows[sum / Vectors]], sum % Vectors);
  }
  rectify(sums, destination.activation);
  MPSNN_UNROLL
  for (int sum = 0; sum < Height * Vectors; ++sum) {
    float* const result = destination.result[rows[sum / Vectors]] + sum % Vectors * lanes;
    sum % Vectors + 1 < Vectors ? store(result, sums[sum]) : last.store(result, sums[sum]);
  }
  if (needs_second_pass(destination.activation)) finish_activation(product.destination, rows, Height, product.columns);
}

/// An address that each term of a product prefetches, and then moves on by `step` bytes.
struct Cursor {
  const char* address;
  int64_t step;

  MPSNN_INLINE Cursor(const Upcoming& upcoming, const void* otherwise, int64_t terms, int64_t longest_step)
      : address(static_cast<const char*>(upcoming.data ? upcoming.data : otherwise)),
        step(upcoming.count > 0 && terms > 0 ? smaller((upcoming.count * 4 + terms - 1) / terms, longest_step) : 0) {}
};

template <MultiplyAdd multiply_add, int Height, int Vectors>
void multiply_tile(const Product& product, int64_t first_row, Cursor next_weights, Cursor next_pixels) {
  int64_t rows[Height];
  MPSNN_UNROLL
  for (int row = 0; row < Height; ++row)
    rows[row] = product.destination_rows ? product.destination_rows[first_row + row] : first_row + row;
  if (product.destination.addend.data) {
    for (const int64_t row : rows) {
      for (int column = 0; column < Vectors * lanes; column += cache_line / 4)
        prefetch_to_l1(product.destination.addend[row] + column);
    }
  }

  Vector sums[Height * Vectors];
  MPSNN_UNROLL
  for (Vector& sum : sums) sum = Vector(0.0f);
  const float* right = product.right;
  const int64_t step = product.left_step;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const float* left[Height];
    MPSNN_UNROLL
    for (int row = 0; row < Height; ++row) {
      left[row] = product.left_table
                      ? product.left_table[segment * product.rows + first_row + row] + product.left_offset
                      : product.left + (first_row + row) * product.left_pitch;
    }
    const float* const end = right + product.depth * Vectors * lanes;
    for (int64_t term = 0; right != end; term += step, right += Vectors * lanes) {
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
  store_tile<Height, Vectors>(sums, product, rows);
}

template <MultiplyAdd multiply_add, int Vectors, int... Heights>
void multiply_panel(const Product& product, std::integer_sequence<int, Heights...>) {
  static constexpr decltype(&multiply_tile<multiply_add, 1, Vectors>) tiles[] = {
      multiply_tile<multiply_add, Heights + 1, Vectors>...};
  // Rows are shared out evenly, since a tile of one or two cannot hide the latency of its sums.
  const int64_t count = (product.rows + max_rows(Vectors) - 1) / max_rows(Vectors);
  const int64_t height = product.rows / count, taller = product.rows % count;
  const int64_t terms = product.segments * product.depth;
  Cursor weights(product.weights, &product, count * terms, 2 * cache_line);
  Cursor pixels(product.pixels, &product, count * terms, Vectors * lanes <= 16 ? 2 * cache_line : cache_line);
  for (int64_t tile = 0, row = 0; tile < count; row += height + (tile++ < taller)) {
    tiles[height - (tile >= taller)](product, row, weights, pixels);
    weights.address += terms * weights.step;
    pixels.address += terms * pixels.step;
  }
}

template <MultiplyAdd multiply_add, int Vectors = max_vectors>
void multiply(const Product& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * lanes) return multiply<multiply_add, Vectors - 1>(product);
  }
  multiply_panel<multiply_add, Vectors>(product, std::make_integer_sequence<int, max_rows(Vectors)>());
}

}  // namespace

void add_product_kernels(Kernels& kernels) {
  kernels.panel_width = max_vectors * lanes;
  kernels.multiply = multiply<add_product>;
#if defined(__AVX512F__)
  if (__builtin_cpu_supports("avx512bf16")) kernels.multiply_pairs = multiply<add_pair_products>;
#endif
}

}  // namespace mpsnn::cpu::MPSNN_ISA
