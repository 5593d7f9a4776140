#pragma once

// What Winograd convolution and its weight gradient share.

#include "core/text.h"
#include "devices/cpu/correlation.h"
#include "devices/cpu/lookahead.h"

namespace mpsnn::cpu {

inline constexpr int max_tile_side = 8, max_tile_pixels = max_tile_side * max_tile_side;
/// The weight gradient works on this many inputs, and twice as many outputs, at a time.
inline constexpr int64_t gradient_block_channels = 64;

/// A convolution with a stride, or with more taps than a transform takes, is a sum of convolutions that have neither.
/// Each such phase takes some of the taps, and counts as further channels of the source.
struct Phases {
  int64_t stride, taps, per_axis;

  Phases(const Correlation& problem, const WinogradKernels& transform)
      : stride(problem.window.rows.stride),
        taps(transform.taps),
        per_axis(stride * ceil_divide(problem.window.rows.taps, stride * taps)) {}

  int64_t count() const { return per_axis * per_axis; }
  /// The window's tap, along one axis, that a phase's tap is. It may lie past the window's end.
  int64_t tap(int64_t phase_along_axis, int64_t own_tap) const {
    return phase_along_axis % stride + (phase_along_axis / stride * taps + own_tap) * stride;
  }
};

/// The tiles that cover a correlation's results. With dilation, a tile takes every so many pixels.
class Tiles {
 public:
  Tiles(const Correlation& problem, const WinogradKernels& transform)
      : problem_(problem), transform_(transform), outputs_(transform.outputs) {
    down_ = count_along(problem.window.rows);
    across_ = count_along(problem.window.columns);
    const Phases phases(problem, transform);
    for (int64_t phase = 0; phase < phases.per_axis; ++phase) first_taps_.push_back(phases.tap(phase, 0));
  }

  int64_t count() const { return problem_.images * down_ * across_; }

  struct Corner {
    int64_t image, row, column;
  };
  /// The first result of a tile.
  Corner corner(int64_t tile) const {
    const auto start = [&](const WindowAxis& axis, int64_t index) {
      return index / axis.dilation * axis.dilation * outputs_ + index % axis.dilation;
    };
    return {tile / (down_ * across_), start(problem_.window.rows, tile / across_ % down_),
            start(problem_.window.columns, tile % across_)};
  }

  /// Transforms the source under a tile. Each phase is another `channels` of the points.
  void transform_source(int64_t tile, Rows source, int64_t channels, const float* zeros, float* points,
                        int64_t step) const {
    const auto& [rows, columns] = problem_.window;
    const auto [image, row, column] = corner(tile);
    const int side = transform_.points();
    const int64_t stride = rows.stride, top = rows.position(row, 0), left = columns.position(column, 0);
    const int64_t last_tap = first_taps_.back() + (side - 1) * stride;
    const bool is_inside = top >= 0 && left >= 0 && rows.position(row, last_tap) < rows.source &&
                           columns.position(column, last_tap) < columns.source;
    // Neighbouring phases that are contiguous go together, which fills more lanes.
    const int64_t together = is_inside && source.pitch == channels ? stride : 1;
    const int64_t down = stride * rows.dilation, across = stride * columns.dilation;
    for (const int64_t row_tap : first_taps_) {
      for (size_t phase = 0; phase < first_taps_.size(); phase += together, points += together * channels) {
        const int64_t first_row = rows.position(row, row_tap),
                      first_column = columns.position(column, first_taps_[phase]);
        const float* pixels[max_tile_pixels];
        if (is_inside) {
          list_grid<const float*>(source[(image * rows.source + first_row) * columns.source + first_column],
                                  down * columns.source * source.pitch, across * source.pitch, side, pixels);
        } else {
          for (int y = 0; y < side; ++y) {
            for (int x = 0; x < side; ++x)
              pixels[y * side + x] =
                  problem_.source_pixel(source, image, first_row + y * down, first_column + x * across, zeros);
          }
        }
        transform_.transform_source(pixels, together * channels, points, step);
      }
    }
  }

  /// Adds the source rows under some tiles, or the destination rows that they give, to what is fetched ahead.
  void look_ahead(int64_t first, int64_t count, Rows image, bool is_source, Lookahead& lookahead) const {
    const auto& [rows, columns] = problem_.window;
    if (rows.dilation > 1 || columns.dilation > 1 || !image.data) return;
    for (int64_t tile = first, run = 0; tile < std::min(first + count, this->count()); tile += run) {
      run = std::min(first + count - tile, across_ - tile % across_);
      const auto [index, row, column] = corner(tile);
      const int64_t width = std::min(run * outputs_, columns.result - column),
                    height = std::min(outputs_, rows.result - row);
      for (int64_t y = row; !is_source && y < row + height; ++y) {
        lookahead.add({image[problem_.result_pixel(index, y, column)], width * problem_.results.column * image.pitch});
      }
      const int64_t left = std::clamp<int64_t>(columns.position(column, 0), 0, columns.source);
      const int64_t right = std::min(columns.position(column + width - 1, columns.taps), columns.source);
      for (int64_t y = std::max<int64_t>(rows.position(row, 0), 0);
           is_source && y < std::min(rows.position(row + height - 1, rows.taps), rows.source); ++y) {
        lookahead.add({image[(index * rows.source + y) * columns.source + left], (right - left) * image.pitch});
      }
    }
  }

  /// The destination pixel of each result, or -1 where the tile overhangs.
  void result_pixels(int64_t tile, int64_t* pixels) const {
    const auto& [rows, columns] = problem_.window;
    const auto [image, row, column] = corner(tile);
    if (row + (outputs_ - 1) * rows.dilation < rows.result &&
        column + (outputs_ - 1) * columns.dilation < columns.result) {
      return list_grid(problem_.result_pixel(image, row, column), rows.dilation * problem_.results.row,
                       columns.dilation * problem_.results.column, outputs_, pixels);
    }
    for (int64_t y = row; y < row + outputs_ * rows.dilation; y += rows.dilation) {
      for (int64_t x = column; x < column + outputs_ * columns.dilation; x += columns.dilation) {
        *pixels++ = y < rows.result && x < columns.result ? problem_.result_pixel(image, y, x) : -1;
      }
    }
  }

 private:
  /// Lists a square grid row by row. Every row writes a fixed number of places, which needs no loop.
  template <class Place>
  static void list_grid(Place first, int64_t down, int64_t across, int64_t side, Place* places) {
    for (int64_t y = 0; y < side; ++y, first += down) {
#pragma GCC unroll 8
      for (int64_t x = 0; x < max_tile_side; ++x) places[y * side + x] = first + x * across;
    }
  }

  int64_t count_along(const WindowAxis& axis) const {
    return axis.dilation * ceil_divide(axis.result, axis.dilation * outputs_);
  }

  Correlation problem_;
  const WinogradKernels& transform_;
  int64_t outputs_, down_, across_;
  /// For each phase along an axis.
  std::vector<int64_t> first_taps_;
};

/// The floats from one point's matrix to the next. An odd number of cache lines spreads them over all the sets.
inline int64_t point_step(int64_t floats) { return aligned(floats) | 16; }

inline std::string name_of(const WinogradKernels& transform) {
  return text("winograd F(", transform.outputs, 'x', transform.outputs, ", ", transform.taps, 'x', transform.taps, ')');
}

}  // namespace mpsnn::cpu
