#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>

namespace mpsnn {

/// A size, step or position in an image. One number stands for both axes.
struct Pair {
  int64_t height = 0;
  int64_t width = 0;

  constexpr Pair() = default;
  constexpr Pair(int64_t both) : height(both), width(both) {}
  constexpr Pair(int64_t height, int64_t width) : height(height), width(width) {}
  bool operator==(const Pair&) const = default;
};

/// Up to six sizes, outermost first. An image is {batch, height, width, channels}.
class Shape {
 public:
  static constexpr int max_rank = 6;
  static constexpr int64_t max_elements = int64_t{1} << 48;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(sizes.begin(), sizes.end()) {}
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  static Shape filled(int rank, int64_t size);

  int rank() const { return rank_; }
  /// Negative axes count from the end.
  int64_t& operator[](int axis) { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  int64_t operator[](int axis) const { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }

  void push_back(int64_t size);
  /// A copy with one size replaced.
  Shape with(int axis, int64_t size) const;
  /// Throws if a size is negative or the product passes max_elements.
  int64_t elements() const;
  /// The steps, in elements, of a dense row-major array of this shape.
  Shape strides() const;

  bool operator==(const Shape&) const = default;

 private:
  std::array<int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

std::ostream& operator<<(std::ostream& stream, const Pair& pair);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace mpsnn
