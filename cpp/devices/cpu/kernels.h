#pragma once

// The boundary between the CPU device's planning, which is compiled once, and its kernels, which are compiled for
// each instruction set. Kernels work on one thread, on float32, and take only plain data. Sizes count elements.

#include <cstdint>

#include "mpsnn/tensor.h"
#include "ops/function.h"

namespace mpsnn {
enum class Combine;
}

namespace mpsnn::cpu {

/// Rows of contiguous elements, such as the pixels of an image.
struct Rows {
  float* data = nullptr;
  int64_t pitch = 0;

  [[gnu::always_inline]] float* operator[](int64_t row) const { return data + row * pitch; }
  /// The same rows, from this one and this column on. Absent rows stay absent.
  [[gnu::always_inline]] Rows from(int64_t row, int64_t column = 0) const {
    return {data ? (*this)[row] + column : nullptr, pitch};
  }
};

/// A matrix with any steps.
struct Strided {
  float* data;
  int64_t row_step, column_step;
};

/// What a convolution does to a finished sum. Rectifiers run in registers, and the rest on the stored result.
struct Activation {
  /// `clamp(x < 0 ? slope * x : x, least, most)`, where a slope of 1 is none.
  bool rectifies = false;
  float slope = 1, least = 0, most = 0;
  Formula neuron;
  ChannelFormat format = ChannelFormat::float32;
};

/// Where a convolution's results go: `result = activation(sum + bias + addend)`. Null members are left out.
struct Destination {
  Rows result, addend;
  const float* bias = nullptr;
  const Activation* activation = nullptr;

  /// For one part of a long sum. Each part adds to the results of those before it.
  [[gnu::always_inline]] Destination for_part(bool is_first, bool is_last) const {
    return {result, is_first ? addend : result, is_first ? bias : nullptr, is_last ? activation : nullptr};
  }
};

/// Memory to fetch into L2 ahead of its use. It may run past the end of an array, since a prefetch cannot fault.
struct Upcoming {
  const float* data = nullptr;
  int64_t count = 0;
};

/// A matrix product with one panel of columns: the core of every convolution but the depthwise.
struct Product {
  int64_t rows = 0, columns = 0;
  /// The sum runs over `segments` runs of `depth` terms.
  int64_t segments = 1, depth = 0;
  /// The run of segment s in row i starts `left_offset` past `left_table[s * rows + i]`, or without a table, past
  /// `left + i * left_pitch`. Its terms are `left_step` apart.
  const float* left = nullptr;
  int64_t left_pitch = 0, left_step = 1;
  const float* const* left_table = nullptr;
  int64_t left_offset = 0;
  /// One row for each term, of `columns` rounded up to whole vectors.
  const float* right = nullptr;
  Destination destination;
  /// The destination's row for each row of the product. Null for 0, 1, 2...
  const int64_t* destination_rows = nullptr;
  /// Fetched bit by bit while the product computes: the next weights, and pixels that a later stage will touch.
  Upcoming weights = {}, pixels = {};
  /// Whether a crossed product also fetches the results of the next panel.
  bool fetches_results = false;

  /// The same with only some of the terms on the left.
  [[gnu::always_inline]] Product terms(int64_t first_segment, int64_t segment_count, int64_t first,
                                       int64_t count) const {
    Product part = *this;
    part.segments = segment_count;
    part.depth = count;
    part.left_offset += first;
    if (left_table) part.left_table += first_segment * rows;
    return part;
  }
};

/// A term of a single row that is not zero.
struct SparseTerm {
  /// The width of the panels that such terms are multiplied with.
  static constexpr int vectors = 8;

  float value;
  int32_t index;
};

/// The right-hand side of crossed products, which kernels/crossed.cpp explains. It holds a scale for each term, and
/// then panels. A panel holds a row of its columns' scales, a row of their offsets, and a row for each term.
struct CrossedMatrix {
  /// The columns of a panel, and the terms that lie together on the left.
  static constexpr int64_t width = 32, chunk = 48;

  int64_t segments, depth, columns;

  // clang-format off
  [[gnu::always_inline]] int64_t padded_depth() const { return (depth + 2) / 3 * 3; }
  [[gnu::always_inline]] int64_t terms() const { return segments * padded_depth(); }
  [[gnu::always_inline]] int64_t chunks_per_segment() const { return (depth + chunk - 1) / chunk; }
  [[gnu::always_inline]] int64_t chunks() const { return segments * chunks_per_segment(); }
  [[gnu::always_inline]] int64_t panels() const { return (columns + width - 1) / width; }
  [[gnu::always_inline]] int64_t panel_floats() const { return (2 + terms()) * width; }
  [[gnu::always_inline]] int64_t panel_start(int64_t panel) const { return chunks() * chunk + panel * panel_floats(); }
  [[gnu::always_inline]] int64_t floats() const { return panel_start(panels()); }
  // clang-format on
  [[gnu::always_inline]] int64_t terms_start(int64_t panel, int64_t segment) const {
    return panel_start(panel) + (2 + segment * padded_depth()) * width;
  }

  /// A prepared left-hand side holds each row's scale and offset, and then its terms as [chunk][row][term].
  [[gnu::always_inline]] static int64_t rows_start(int64_t rows) { return (2 * rows + 15) / 16 * 16; }
  [[gnu::always_inline]] int64_t prepared_floats(int64_t rows) const {
    return rows_start(rows) + chunks() * rows * chunk;
  }
};

/// All null on a CPU where crossing gains nothing.
struct CrossedKernels {
  /// Completes a matrix whose terms hold plain weights. Returns false if too many of them are next to nothing, where
  /// a large value on the left could spoil results that hardly depend on it. `scratch` has a float for each term.
  bool (*balance)(const CrossedMatrix& matrix, float* packed, float* scratch);
  /// Copies a product's left-hand side. Returns false if a row is too large or too small to cross, or not finite.
  bool (*prepare)(const CrossedMatrix& matrix, const float* packed, const Product& product, float* prepared);
  /// `left` is what was prepared, and `right` a panel. Without `crosses` it takes plain products, slowly.
  void (*multiply)(const Product& product, bool crosses);
};

/// The one-dimensional Winograd algorithm F(outputs, taps), applied along both axes.
struct WinogradKernels {
  int outputs, taps;

  // A tile has points^2 transformed values for each channel, which lie `point_step` apart. `pixels` holds a tile's
  // pixels row by row, with a run of zeros for each that is outside the image.

  void (*transform_source)(const float* const* pixels, int64_t channels, float* points, int64_t point_step);
  /// From [tap][count] to [point][count], for whole vectors.
  void (*transform_weights)(const float* weights, int64_t tap_step, int64_t count, float* points, int64_t point_step);
  /// `pixels` holds the destination's row for each result, or -1. Returns false if any value is not finite.
  bool (*transform_result)(const float* points, int64_t point_step, int64_t channels, const int64_t* pixels,
                           const Destination& destination);
  /// The adjoints of transform_result and transform_weights, which give the gradient of the weights.
  void (*transform_gradient)(const float* const* pixels, int64_t channels, float* points, int64_t point_step);
  void (*restore_weights)(const float* points, int64_t point_step, int64_t channels, Rows taps);

  [[gnu::always_inline]] int points() const { return outputs + taps - 1; }
};

/// Neighbouring results in one row of a depthwise convolution. Each line is a row of taps.
struct Strip {
  static constexpr int width = 7;

  int64_t lines, channels;
  /// For each line, the `(width - 1) * stride + taps` source pixels under the strip.
  const float* const* pixels;
};

struct DepthwiseKernels {
  int taps, stride;
  /// `weights` has a row of whole vectors for each tap. `count` results go to every `step`th row.
  void (*forward)(const Strip& strip, Rows weights, const Destination& destination, int64_t count, int64_t step);
  /// Adds to `weights` the products with `count` pixels of the result's gradient.
  void (*weight_gradient)(const Strip& strip, Rows gradient, int64_t count, Rows weights);
};

/// A few whole rows of the results of a depthwise convolution with a square window.
struct Band {
  static constexpr int max_height = 4, max_lines = 11;

  /// The source rows under it. One outside the image is a run of zeros, with a pitch of 0.
  const Rows* lines;
  int64_t channels;
  /// The source's width, the column at which the first window starts, and the results in a row.
  int64_t columns, first_column, results;
};

struct BandKernels {
  int taps, stride;
  /// For each height, from 1. `weights` has a row of whole vectors for each tap.
  void (*forward[Band::max_height])(const Band& band, Rows weights, const Destination& destination);
};

/// One axis of a Resample, or of a pool.
struct SparseAxis {
  const int64_t *starts, *indices;
  const float* weights;
  int64_t source, results;
};

struct Kernels {
  const char* name;
  int lanes;
  /// The most columns that a Product may have.
  int panel_width;

  void (*multiply)(const Product& product);
  /// The same where each element of both sides is two bfloat16 terms. Null if the CPU has no such instruction.
  void (*multiply_pairs)(const Product& product);
  /// Writes one row of sums, as wide as the panel.
  void (*multiply_sparse)(const SparseTerm* terms, int64_t count, const float* panel, float* sums);
  CrossedKernels crossed;
  WinogradKernels winograd[8];
  /// The last has one tap in each line, and so serves any window.
  DepthwiseKernels depthwise[7];
  BandKernels bands[4];

  using MapKernel = void (*)(const Formula& formula, const float* x, const float* y, const float* z, float* result,
                             int64_t count);
  /// By Function. The result may be an operand.
  MapKernel map[sizeof(function_operands) / sizeof(int)];
  /// Reduces each row to one value.
  void (*reduce_rows)(Combine combine, Rows source, int64_t rows, int64_t columns, float* result);
  void (*softmax)(bool logarithm, Rows source, int64_t rows, int64_t columns, Rows result);
  /// Down each column, or along each row: the mean, and the sum of squared differences from it.
  void (*column_moments)(Rows source, int64_t rows, int64_t columns, float* mean, float* squares);
  void (*row_moments)(Rows source, int64_t rows, int64_t columns, float* mean, float* squares);
  void (*random)(uint64_t stream, int64_t first, int64_t count, float* result);

  /// One row of the weighted sums, or the maxima, of an image's windows. `line` has room for a row of the source.
  void (*resample_row)(bool is_max, Rows image, const SparseAxis& rows, const SparseAxis& columns, int64_t channels,
                       int64_t row, float* line, Rows result);
  /// For each window of one row, adds its gradient to the first maximum.
  void (*max_pooling_gradient_row)(Rows image, const SparseAxis& rows, const SparseAxis& columns, int64_t channels,
                                   int64_t row, Rows gradient, Rows result);

  void (*copy)(Strided source, Strided result, int64_t rows, int64_t columns);
  void (*widen)(ChannelFormat format, const void* source, float* result, int64_t count);
  /// The source must already be rounded to the format.
  void (*narrow)(ChannelFormat format, const float* source, void* result, int64_t count);

  [[gnu::always_inline]] MapKernel operator[](Function function) const { return map[static_cast<int>(function)]; }
};

/// The fastest kernels that this CPU can run, or those that MPSNN_ISA names.
const Kernels& select_kernels();

}  // namespace mpsnn::cpu
