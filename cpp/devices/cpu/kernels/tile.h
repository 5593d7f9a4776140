#pragma once

// What the register-tiled products share.

#include "devices/cpu/kernels/activation.h"

namespace mpsnn::cpu::MPSNN_ISA {

inline constexpr int64_t cache_line = 64;

/// Calls `visit(row, pixel)` for each row of a tile, with its pixel in one of the destination's images.
template <int Height, class Visit>
MPSNN_INLINE void for_each_pixel(const Product& product, Rows image, int64_t first_row, const Visit& visit) {
  if (const int64_t* const rows = product.destination_rows) {
    MPSNN_UNROLL
    for (int row = 0; row < Height; ++row) visit(row, image[rows[first_row + row]]);
    return;
  }
  float* pixel = image[first_row];
  MPSNN_UNROLL
  for (int row = 0; row < Height; ++row, pixel += image.pitch) visit(row, pixel);
}

/// The vectors of one row of a tile, the last of which may be ragged.
template <int Vectors>
struct TileRow {
  Part last;

  MPSNN_INLINE explicit TileRow(const Product& product) : last(product.columns - (Vectors - 1) * lanes) {}
  MPSNN_INLINE Vector load(const float* row, int vector) const {
    return vector + 1 < Vectors ? Whole{}.load(row + vector * lanes) : last.load(row + vector * lanes);
  }
  MPSNN_INLINE void store(float* row, int vector, Vector value) const {
    vector + 1 < Vectors ? Whole{}.store(row + vector * lanes, value) : last.store(row + vector * lanes, value);
  }
  MPSNN_INLINE Vector bias(const Product& product, int vector) const {
    return product.destination.bias ? load(product.destination.bias, vector) : Vector(0.0f);
  }
};

template <int Height, int Vectors>
MPSNN_INLINE void prefetch_addend(const Product& product, int64_t first_row) {
  if (!product.destination.addend.data) return;
  for_each_pixel<Height>(product, product.destination.addend, first_row, [](int, const float* pixel) MPSNN_LAMBDA {
    MPSNN_UNROLL
    for (int column = 0; column < Vectors * lanes; column += cache_line / 4) prefetch_to_l1(pixel + column);
  });
}

/// Finishes sums that already hold the bias.
template <int Height, int Vectors>
MPSNN_INLINE void store_tile(Vector (&sums)[Height * Vectors], const Product& product, int64_t first_row) {
  const Destination& destination = product.destination;
  const TileRow<Vectors> access(product);
  if (destination.addend.data) {
    for_each_pixel<Height>(product, destination.addend, first_row, [&](int row, const float* pixel) MPSNN_LAMBDA {
      MPSNN_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) sums[row * Vectors + vector] += access.load(pixel, vector);
    });
  }
  rectify(sums, destination.activation);
  for_each_pixel<Height>(product, destination.result, first_row, [&](int row, float* pixel) MPSNN_LAMBDA {
    MPSNN_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) access.store(pixel, vector, sums[row * Vectors + vector]);
  });
  if (!needs_second_pass(destination.activation)) return;
  int64_t rows[Height];
  for (int row = 0; row < Height; ++row)
    rows[row] = product.destination_rows ? product.destination_rows[first_row + row] : first_row + row;
  finish_activation(destination, rows, Height, product.columns);
}

/// An address that each step of a product prefetches, and then moves on by `step` bytes.
struct Cursor {
  const char* address;
  int64_t step;

  MPSNN_INLINE Cursor(const Upcoming& upcoming, const void* otherwise, int64_t steps, int64_t longest_step)
      : address(static_cast<const char*>(upcoming.data ? upcoming.data : otherwise)),
        step(upcoming.count > 0 && steps > 0 ? smaller((upcoming.count * 4 + steps - 1) / steps, longest_step) : 0) {}
};

using TileKernel = void (*)(const Product& product, int64_t first_row, Cursor next_weights, Cursor next_pixels);

/// Covers a product's rows with tiles. `tiles` has one of each height, whose inner loop takes `steps` steps.
template <int MaxRows>
MPSNN_INLINE void run_tiles(const TileKernel* tiles, const Product& product, int64_t steps,
                            int64_t longest_pixel_step) {
  // Rows are shared out evenly, since a tile of one or two cannot hide the latency of its sums.
  const int64_t count = (product.rows + MaxRows - 1) / MaxRows;
  const int64_t height = product.rows / count, taller = product.rows % count;
  Cursor weights(product.weights, &product, count * steps, 2 * cache_line);
  Cursor pixels(product.pixels, &product, count * steps, longest_pixel_step);
  for (int64_t tile = 0, row = 0; tile < count; row += height + (tile++ < taller)) {
    tiles[height - (tile >= taller)](product, row, weights, pixels);
    weights.address += steps * weights.step;
    pixels.address += steps * pixels.step;
  }
}

}  // namespace mpsnn::cpu::MPSNN_ISA
