#include "devices/cpu/point_products.h"

#include "devices/cpu/winograd_tiles.h"

namespace mpsnn::cpu {
namespace {

/// Rounding errors grow with the length of a sum, and the transforms magnify them, so long sums go in parts.
constexpr int64_t max_terms = 256;

/// The weights lie as [group][panel][point][term][column].
class Plain final : public PointProducts {
 public:
  Plain(const Correlation& problem, const Kernels& kernels, int64_t points, int64_t phases)
      : PointProducts({problem.outputs, kernels}, {problem.outputs, kernels}),
        kernels_(kernels),
        points_(points),
        inputs_(problem.inputs),
        terms_(Split::at_most(phases * inputs_, max_terms)),
        pitch_(round_up(terms_.total, kernels.lanes)),
        panel_floats_(points * point_step(terms_.total * panels.width)) {
    slices = Split::at_most(inputs_, 128);
    packed_floats = problem.groups * panels.count * panel_floats_;
  }

  int64_t origin(int64_t group, int64_t panel) const override { return (group * panels.count + panel) * panel_floats_; }

  Points place(float* packed, int64_t panel, int64_t phase, int64_t slice) const override {
    const int64_t pitch = panels.padded_size(panel);
    return {packed + (phase * inputs_ + slices.start(slice)) * pitch, pitch, point_step(terms_.total * pitch)};
  }

  int64_t floats(int64_t tiles) const override {
    return points_ * (source_step(tiles) + point_step(tiles * panels.width));
  }
  Points sources(float* memory, int64_t tiles) const override { return {memory, pitch_, source_step(tiles)}; }

  std::optional<Points> multiply(const float* packed, int64_t panel, float* memory, int64_t tiles, Lookahead& lookahead,
                                 int64_t panels_left) const override {
    const int64_t columns = panels.padded_size(panel);
    const Points sums{memory + points_ * source_step(tiles), columns, point_step(tiles * columns)};
    Product product{.rows = tiles, .columns = columns, .left_pitch = pitch_, .destination = {}};
    int64_t products_left = (panels_left + 1) * points_ * terms_.count;
    for (int64_t point = 0; point < points_; ++point) {
      product.left = memory + point * source_step(tiles);
      product.right = packed + point * point_step(terms_.total * columns);
      for (int64_t part = 0; part < terms_.count; ++part) {
        product.depth = terms_.size(part);
        const int64_t size = product.depth * columns;
        product.destination = Destination{{sums.data + point * sums.step, sums.pitch}, {}}.for_part(part == 0, false);
        if (packed_floats > cached_weight_floats) product.weights = {product.right + size, size};
        product.pixels = lookahead.next(products_left--);
        kernels_.multiply(product);
        product.left += product.depth;
        product.right += size;
      }
    }
    return sums;
  }

 private:
  /// A transform stores whole vectors. What passes the end of one phase or tile is overwritten by the next.
  int64_t source_step(int64_t tiles) const { return point_step(tiles * pitch_ + kernels_.lanes); }

  const Kernels& kernels_;
  int64_t points_, inputs_;
  Split terms_;
  int64_t pitch_, panel_floats_;
};

/// The weights are a CrossedMatrix for each point and each slice.
class Crossed final : public PointProducts {
 public:
  Crossed(const Correlation& problem, const Kernels& kernels, int64_t points, int64_t count)
      : PointProducts(Panels(problem.outputs, round_up(ceil_divide(problem.outputs, count), CrossedMatrix::width)),
                      Panels(problem.outputs, CrossedMatrix::width)),
        kernels_(kernels.crossed),
        points_(points),
        // A pitch of an odd number of cache lines spreads a column over all the sets.
        pitch_(point_step(std::max(problem.inputs, panels.width))) {
    slices = Split::at_most(problem.inputs, 2 * max_terms);
    matrix_floats_ = matrix(0).floats();
    packed_floats = points * slices.count * matrix_floats_;
  }

  Points place(float* packed, int64_t panel, int64_t, int64_t slice) const override {
    return {packed + start(0, slice) + matrix(slice).terms_start(panel, 0), CrossedMatrix::width, start(1, 0)};
  }

  bool finish_packing(const Workers& workers, float* packed) const override {
    std::atomic<bool> is_even = true;
    workers.for_each(points_ * slices.count, [&](int64_t index, float* memory) {
      if (!kernels_.balance(matrix(index % slices.count), packed + index * matrix_floats_, memory)) is_even = false;
    });
    return is_even;
  }

  int64_t floats(int64_t tiles) const override {
    return points_ * point_step(tiles * pitch_) + slices.count * matrix(0).prepared_floats(tiles);
  }
  Points sources(float* memory, int64_t tiles) const override { return {memory, pitch_, point_step(tiles * pitch_)}; }

  /// Once a point's sources have been copied, its sums take their place.
  std::optional<Points> multiply(const float* packed, int64_t panel, float* memory, int64_t tiles, Lookahead& lookahead,
                                 int64_t) const override {
    const Points points = sources(memory, tiles);
    const int64_t first = panels.start(panel) / CrossedMatrix::width,
                  count = ceil_divide(panels.size(panel), CrossedMatrix::width), per_point = slices.count * count;
    const auto copy = [&](int64_t slice) {
      return memory + points_ * points.step + slice * matrix(0).prepared_floats(tiles);
    };
    for (int64_t point = 0; point < points_; ++point) {
      const Rows own{points.data + point * points.step, pitch_};
      Product product{.rows = tiles, .left = own.data, .left_pitch = pitch_, .destination = {}};
      for (int64_t slice = 0; slice < slices.count; ++slice) {
        const Product terms = product.terms(0, 1, slices.start(slice), slices.size(slice));
        if (!kernels_.prepare(matrix(slice), packed + start(point, slice), terms, copy(slice))) return std::nullopt;
      }
      for (int64_t index = 0; index < per_point; ++index) {
        const auto [slice, narrow] = std::div(index, count);
        const CrossedMatrix weights = matrix(slice);
        product.depth = weights.depth;
        product.left = copy(slice);
        product.columns = round_up(packing_panels.size(first + narrow), 16);
        product.right = packed + start(point, slice) + weights.panel_start(first + narrow);
        product.destination = Destination{own.from(0, narrow * CrossedMatrix::width), {}}.for_part(slice == 0, false);
        product.weights = {narrow + 1 < count ? product.right + weights.panel_floats()
                                              : packed + start(point, slice + 1) + weights.panel_start(first),
                           weights.panel_floats()};
        product.pixels = lookahead.next((points_ - point) * per_point - index);
        kernels_.multiply(product, true);
      }
    }
    return points;
  }

 private:
  CrossedMatrix matrix(int64_t slice) const { return {1, slices.size(slice), panels.channels}; }
  int64_t start(int64_t point, int64_t slice) const { return (point * slices.count + slice) * matrix_floats_; }

  const CrossedKernels& kernels_;
  int64_t points_, pitch_, matrix_floats_;
};

}  // namespace

std::unique_ptr<PointProducts> make_plain_products(const Correlation& problem, const Kernels& kernels, int64_t points,
                                                   int64_t phases) {
  return std::make_unique<Plain>(problem, kernels, points, phases);
}

std::unique_ptr<PointProducts> make_crossed_products(const Correlation& problem, const Kernels& kernels, int64_t points,
                                                     int64_t panels) {
  return std::make_unique<Crossed>(problem, kernels, points, panels);
}

}  // namespace mpsnn::cpu
