#include "devices/cpu/window_table.h"

#include <cstring>

namespace mpsnn::cpu {

void copy_window_row(const Correlation& problem, Rows source, int64_t image, int64_t y, int64_t column, int64_t first,
                     int64_t count, float* result) {
  const auto& [rows, columns] = problem.window;
  if (source.pitch == problem.inputs && columns.dilation == 1 && problem.inputs < 8) {
    const int64_t start = columns.position(column, 0) * source.pitch + first,
                  width = y >= 0 && y < rows.source ? columns.source * source.pitch : 0;
    const int64_t row = (image * rows.source + y) * width;
    for (int64_t at = start; at < start + count; ++at) *result++ = at >= 0 && at < width ? source.data[row + at] : 0;
    return;
  }
  for (int64_t tap = first / problem.inputs, channel = first % problem.inputs; count > 0; ++tap, channel = 0) {
    const int64_t size = std::min(count, problem.inputs - channel);
    const float* const pixel =
        problem.source_pixel(source, image, y, problem.window.columns.position(column, tap), nullptr);
    pixel ? std::memcpy(result, pixel + channel, size * sizeof(float)) : std::memset(result, 0, size * sizeof(float));
    result += size;
    count -= size;
  }
}

std::pair<int64_t, int64_t> inside(const WindowAxis& axis, int64_t column, int64_t run, int64_t first_tap,
                                   int64_t last_tap) {
  const int64_t begin = std::clamp<int64_t>(ceil_divide(-axis.position(column, first_tap), axis.stride), 0, run);
  return {begin,
          std::clamp<int64_t>(ceil_divide(axis.source - axis.position(column, last_tap), axis.stride), begin, run)};
}

WindowTable::WindowTable(const Correlation& problem, bool joins_taps)
    : problem_(problem),
      taps_per_segment_(joins_taps ? std::max<int64_t>(problem.window.columns.taps, 1) : 1),
      zeros_(is_plain() ? 0 : problem.groups * depth()) {}

Product WindowTable::product(Rows source, int64_t first, int64_t count, const Destination& destination,
                             float* memory) const {
  Product product{.rows = count, .segments = segments(), .depth = depth(), .destination = destination};
  auto* const places = reinterpret_cast<int64_t*>(memory);
  auto* const table = reinterpret_cast<const float**>(places + count);
  if (is_plain()) {
    product.left = source[first];
    product.left_pitch = source.pitch;
  } else {
    fill_table(source, first, count, table, memory + pointer_floats(count));
    product.left_table = table;
  }
  if (problem_.is_dense()) {
    product.destination = from_pixel(destination, first);
  } else {
    fill_places(first, count, places);
    product.destination_rows = places;
  }
  return product;
}

void WindowTable::fill_places(int64_t first, int64_t count, int64_t* places) const {
  for_each_row_run(problem_.window, first, count,
                   [&](int64_t index, int64_t image, int64_t row, int64_t column, int64_t run) {
                     for (int64_t step = 0; step < run; ++step)
                       places[index + step] = problem_.result_pixel(image, row, column + step);
                   });
}

/// A segment of several taps that is not contiguous in the source, as at a border, is copied to `spare`.
void WindowTable::fill_table(Rows source, int64_t first, int64_t count, const float** table, float* spare) const {
  const auto& [rows, columns] = problem_.window;
  const bool is_contiguous = taps_per_segment_ == 1 || source.pitch == problem_.inputs;
  const int64_t per_row = columns.taps / taps_per_segment_;
  for_each_row_run(
      problem_.window, first, count, [&](int64_t index, int64_t image, int64_t row, int64_t column, int64_t run) {
        for (int64_t across = 0; across < per_row; ++across) {
          const auto [begin, end] =
              inside(columns, column, is_contiguous ? run : 0, across, across + taps_per_segment_ - 1);
          for (int64_t down = 0; down < rows.taps; ++down) {
            const float** const entries = table + (down * per_row + across) * count + index;
            const int64_t y = rows.position(row, down);
            const bool is_inside = y >= 0 && y < rows.source;
            if (!is_inside || taps_per_segment_ == 1) std::fill_n(entries, run, zeros_.data());
            if (!is_inside) continue;
            const int64_t start = (image * rows.source + y) * columns.source + columns.position(column, across);
            for (int64_t step = begin; step < end; ++step) entries[step] = source[start + step * columns.stride];
            for (int64_t step = 0; taps_per_segment_ > 1 && step < run; ++step) {
              if (step == begin && (step = end) == run) break;
              copy_window_row(problem_, source, image, y, column + step, 0, depth(), spare);
              entries[step] = spare;
              spare += depth();
            }
          }
        }
      });
}

}  // namespace mpsnn::cpu
