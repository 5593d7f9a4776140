#pragma once

#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {

/// Presents the windows of a block of results as the rows of a Product, which reads the source where it lies.
class WindowTable {
 public:
  /// With `joins_taps`, the taps of a row are one segment. Otherwise each tap is one.
  WindowTable(const Correlation& problem, bool joins_taps);

  int64_t segments() const { return problem_.window.taps() / taps_per_segment_; }
  int64_t depth() const { return problem_.inputs * taps_per_segment_; }
  /// Whether result i reads only source pixel i.
  bool is_plain() const { return problem_.window.is_pointwise(); }

  /// The working memory that a block of results needs.
  int64_t floats(int64_t count) const {
    return pointer_floats(count) + (taps_per_segment_ > 1 ? aligned(segments() * count * depth()) : 0);
  }
  /// All but the right-hand side, for the first group.
  Product product(Rows source, int64_t first, int64_t count, const Destination& destination, float* memory) const;

 private:
  int64_t pointer_floats(int64_t count) const { return aligned(2 * (segments() + 1) * count); }
  void fill_places(int64_t first, int64_t count, int64_t* places) const;
  void fill_table(Rows source, int64_t first, int64_t count, const float** table, float* spare) const;

  Correlation problem_;
  int64_t taps_per_segment_;

  std::vector<float> zeros_;
};

/// Calls `visit(index, image, row, column, count)` for each run of a range of results that lies in one row.
template <class Visit>
void for_each_row_run(const Window& window, int64_t first, int64_t count, const Visit& visit) {
  const int64_t height = window.rows.result, width = window.columns.result;
  for (int64_t index = 0; index < count;) {
    const int64_t line = (first + index) / width, column = (first + index) % width,
                  run = std::min(count - index, width - column);
    visit(index, line / height, line % height, column, run);
    index += run;
  }
}

/// Copies `count` values of a window's row, from `first` on, as if its taps' channels lay end to end.
void copy_window_row(const Correlation& problem, Rows source, int64_t image, int64_t y, int64_t column, int64_t first,
                     int64_t count, float* result);

/// The results of a run whose taps from `first_tap` to `last_tap` all fall inside the image, as a range within it.
std::pair<int64_t, int64_t> inside(const WindowAxis& axis, int64_t column, int64_t run, int64_t first_tap,
                                   int64_t last_tap);

}  // namespace mpsnn::cpu
