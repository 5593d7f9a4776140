#include <cmath>
#include <numbers>
#include <numeric>

#include "core/attribute_reader.h"
#include "core/text.h"
#include "ops/builder.h"

namespace mpsnn {
namespace {

double sinc(double x) {
  if (x == std::round(x)) return x == 0;
  return std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

/// Keys's cubic convolution kernel.
double cubic(double distance, double a) {
  const double x = std::abs(distance);
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/// Taps that fall outside the image are dropped and the rest renormalized, as in Pillow.
void add_lanczos(Taps& taps, double position, double step) {
  constexpr int lobes = 3;
  const double width = std::max(std::abs(step), 1.0), last_pixel = static_cast<double>(taps.source - 1);
  const double centre = std::clamp(position, -0.5, last_pixel + 0.5);
  const auto first = static_cast<int64_t>(std::max(std::ceil(centre - lobes * width), 0.0));
  const auto last = static_cast<int64_t>(std::min(centre + lobes * width, last_pixel));
  const auto weight = [&](int64_t pixel) {
    const double distance = (static_cast<double>(pixel) - centre) / width;
    return sinc(distance) * sinc(distance / lobes);
  };
  double total = 0;
  for (int64_t pixel = first; pixel <= last; ++pixel) total += weight(pixel);
  for (int64_t pixel = first; pixel <= last; ++pixel) taps.add(pixel, weight(pixel) / total);
}

Taps interpolation(const Resize& op, const Resize::Axis& axis, int64_t source) {
  Taps taps(source);
  for (int64_t index = 0; index < axis.result; ++index) {
    const double exact = axis.start + static_cast<double>(index) * axis.step;
    const double position = std::clamp(exact, -2.0, static_cast<double>(source + 1));
    // A position that should be whole can come out just short of it.
    const double left = std::floor(position + 1e-9), fraction = position - left < 1e-9 ? 0 : position - left;
    const auto add = [&](int offset, double weight) {
      taps.add(std::clamp<int64_t>(static_cast<int64_t>(left) + offset, 0, source - 1), weight);
    };
    switch (op.method) {
      case Resize::Method::nearest: add(0, 1); break;
      case Resize::Method::bilinear:
        add(0, 1 - fraction);
        add(1, fraction);
        break;
      case Resize::Method::cubic:
        for (int offset = -1; offset <= 2; ++offset) add(offset, cubic(offset - fraction, op.cubic_coefficient));
        break;
      case Resize::Method::lanczos: add_lanczos(taps, position, axis.step); break;
    }
    taps.finish_result();
  }
  return taps;
}

}  // namespace

Taps Taps::identity(int64_t size) {
  Taps taps(size);
  for (int64_t index = 0; index < size; ++index) {
    taps.add(index, 1);
    taps.finish_result();
  }
  return taps;
}

void Taps::add(int64_t index, double weight) {
  constexpr size_t max_taps = 8 * max_extent;
  if (weight == 0) return;
  if (std::ssize(indices) > starts.back() && indices.back() == index) {
    weights.back() = static_cast<float>(weights.back() + weight);
    return;
  }
  if (indices.size() == max_taps) fail("resampling one axis takes more than ", max_taps, " taps");
  indices.push_back(index);
  weights.push_back(static_cast<float>(weight));
}

void Taps::finish_result() { starts.push_back(std::ssize(indices)); }

Taps Taps::transposed() const {
  Taps other(results());
  other.starts.assign(source + 1, 0);
  for (const int64_t index : indices) ++other.starts[index + 1];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  other.indices.resize(indices.size());
  other.weights.resize(weights.size());
  std::vector<int64_t> next = other.starts;
  for (int64_t result = 0; result < results(); ++result) {
    for (int64_t tap = starts[result]; tap < starts[result + 1]; ++tap) {
      const int64_t slot = next[indices[tap]]++;
      other.indices[slot] = result;
      other.weights[slot] = weights[tap];
    }
  }
  return other;
}

Shape Resample::infer(Shapes operands) const {
  return {operands[0][0], rows.results(), columns.results(), operands[0][3]};
}

Value Resample::gradient(const Backward& backward) const {
  return add_step(Resample{rows.transposed(), columns.transposed()}, {backward.incoming});
}

Shape Resize::infer(Shapes operands) const {
  if (std::min(rows.result, columns.result) < 1 || std::max(rows.result, columns.result) > max_extent) {
    fail("the result's sides must be from 1 to ", max_extent, ", got ", Pair(rows.result, columns.result));
  }
  return {operands[0][0], rows.result, columns.result, operands[0][3]};
}

Value Resize::decompose(Values operands) const {
  const Shape shape = operands[0].shape();
  return add_step(Resample{interpolation(*this, rows, shape[1]), interpolation(*this, columns, shape[2])},
                  {operands[0]});
}

}  // namespace mpsnn
