#pragma once

// What Winograd convolution and its weight gradient share.

#include <array>

#include "core/text.h"
#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {

inline constexpr int max_tile_pixels = 64;
/// The weight gradient works on this many inputs, and twice as many outputs, at a time.
inline constexpr int64_t gradient_block_channels = 64;

/// Runs of pixels that the transforms will soon touch. They are handed out to the products, which are long enough to
/// hide the trip to memory that the transforms alone would wait for.
class Lookahead {
 public:
  void add(Upcoming run) {
    if (run.count <= 0 || count_ == std::ssize(runs_)) return;
    runs_[count_++] = run;
    left_ += run.count;
  }

  /// The share of one product, when `products` are still to come.
  Upcoming next(int64_t products) {
    if (done_ == count_) return {};
    Upcoming& run = runs_[done_];
    const Upcoming share{run.data, ceil_divide(run.count, std::max<int64_t>(run.count * products / left_, 1))};
    run = {run.data + share.count, run.count - share.count};
    left_ -= share.count;
    done_ += run.count == 0;
    return share;
  }

 private:
  std::array<Upcoming, 64> runs_;
  int64_t count_ = 0, done_ = 0, left_ = 0;
};

/// The tiles that cover a correlation's results. With dilation, a tile takes every so many pixels.
class Tiles {
 public:
  Tiles(const Correlation& problem, const WinogradKernels& transform)
      : problem_(problem), transform_(transform), outputs_(transform.outputs) {
    down_ = count_along(problem.window.rows);
    across_ = count_along(problem.window.columns);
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

  /// Transforms the source under a tile. With a stride, each of its phases is another `channels` of the points.
  void transform_source(int64_t tile, Rows source, int64_t channels, const float* zeros, float* points,
                        int64_t step) const {
    const auto& [rows, columns] = problem_.window;
    const auto [image, row, column] = corner(tile);
    const int side = transform_.points();
    const int64_t stride = rows.stride, top = rows.position(row, 0), left = columns.position(column, 0);
    const bool is_inside = top >= 0 && left >= 0 && rows.position(row, side * stride - 1) < rows.source &&
                           columns.position(column, side * stride - 1) < columns.source;
    // Neighbouring phases that are contiguous go together, which fills more lanes.
    const int64_t together = is_inside && source.pitch == channels ? stride : 1;
    const int64_t down = stride * rows.dilation, across = stride * columns.dilation;
    for (int64_t phase = 0; phase < stride * stride; phase += together) {
      const int64_t first_row = top + phase / stride, first_column = left + phase % stride;
      const float* pixels[max_tile_pixels];
      for (int y = 0; y < side; ++y) {
        const float** const line = pixels + y * side;
        if (is_inside) {
          const float* const start =
              source[(image * rows.source + first_row + y * down) * columns.source + first_column];
          for (int x = 0; x < side; ++x) line[x] = start + x * across * source.pitch;
        } else {
          for (int x = 0; x < side; ++x)
            line[x] = problem_.source_pixel(source, image, first_row + y * down, first_column + x * across, zeros);
        }
      }
      transform_.transform_source(pixels, together * channels, points + phase * channels, step);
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
    for (int64_t y = row; y < row + outputs_ * rows.dilation; y += rows.dilation) {
      for (int64_t x = column; x < column + outputs_ * columns.dilation; x += columns.dilation) {
        *pixels++ = y < rows.result && x < columns.result ? problem_.result_pixel(image, y, x) : -1;
      }
    }
  }

 private:
  int64_t count_along(const WindowAxis& axis) const {
    return axis.dilation * ceil_divide(axis.result, axis.dilation * outputs_);
  }

  Correlation problem_;
  const WinogradKernels& transform_;
  int64_t outputs_, down_, across_;
};

/// A convolution with a stride is one without, over this many times the channels and with fewer taps.
inline int64_t phases(const Correlation& problem) { return problem.window.rows.stride * problem.window.columns.stride; }

/// The floats from one point's matrix to the next. An odd number of cache lines spreads them over all the sets.
inline int64_t point_step(int64_t floats) { return aligned(floats) | 16; }

inline std::string name_of(const WinogradKernels& transform) {
  return text("winograd F(", transform.outputs, 'x', transform.outputs, ", ", transform.taps, 'x', transform.taps, ')');
}

}  // namespace mpsnn::cpu
