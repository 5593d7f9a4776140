// Winograd convolution. A task takes a block of tiles through all three stages, so that what lies between them
// stays in its cache: transform the source, multiply at each point, transform back.

#include <array>
#include <atomic>

#include "core/text.h"
#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {
namespace {

constexpr int max_tile_pixels = 64;
/// Rounding errors grow with the length of a sum, and the transforms magnify them, so long sums go in blocks.
constexpr int64_t max_terms = 256;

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
int64_t phases(const Correlation& problem) { return problem.window.rows.stride * problem.window.columns.stride; }

/// The floats from one point's matrix to the next. An odd number of cache lines spreads them over all the sets.
int64_t point_step(int64_t floats) { return aligned(floats) | 16; }

std::string name_of(const WinogradKernels& transform) {
  return text("winograd F(", transform.outputs, 'x', transform.outputs, ", ", transform.taps, 'x', transform.taps, ')');
}

class Winograd final : public Algorithm {
 public:
  Winograd(const Correlation& problem, const Target& target, const WinogradKernels& transform, bool repacks)
      : kernels_(*target.kernels),
        transform_(transform),
        problem_(problem),
        tiles_(problem, transform),
        panels_(problem.outputs, kernels_),

        terms_(Split::at_most(phases(problem) * problem.inputs, max_terms)),
        slices_(Split::at_most(problem.inputs, 128)),
        points_(transform.points() * transform.points()),
        // A transform stores whole vectors, which the next phase partly overwrites.
        input_pitch_(
            round_up(terms_.total - problem.inputs + round_up(problem.inputs, kernels_.lanes), kernels_.lanes)),
        threads_(threads_for(problem.multiply_adds() / 2, target.threads)),
        zeros_(problem.inputs) {
    // Small weights stay in L2 beside a small block. Large ones stream by, and a larger block pays for the trip.
    const int64_t tile_floats = points_ * (input_pitch_ + panels_.width);
    const int64_t weight_floats = points_ * terms_.total * panels_.padded_channels();
    const int64_t most = weight_floats <= 160 * 1024 ? std::clamp<int64_t>(64 * 1024 / tile_floats, 12, 48)
                         : problem.inputs <= 128     ? 30
                                                     : 60;
    blocks_ = Split::at_most(tiles_.count(), repacks && tiles_.count() < problem.outputs / 4 ? 2 * most : most);
    panel_runs_ = {panels_.count, 1};
    if (blocks_.count * problem.groups < 4 * threads_ && blocks_.count * problem.groups % threads_ != 0) {
      // Threads share out the panels if the weights outweigh the tiles. Each then transforms the source for itself.
      if (tiles_.count() < problem.outputs / 4)
        panel_runs_.count = std::min(panels_.count, ceil_divide(threads_, blocks_.count));
      if (blocks_.count * panel_runs_.count % threads_ != 0) {
        blocks_.count =
            std::min(round_up(blocks_.count * panel_runs_.count, threads_) / panel_runs_.count, tiles_.count());
      }
    }
    source_step_ = point_step(blocks_.longest() * input_pitch_);
    product_step_ = point_step(blocks_.longest() * panels_.width);
    looks_ahead_ = spills(problem, threads_);

    name = name_of(transform);
    panel_floats_ = points_ * point_step(terms_.total * panels_.width);
    packed_floats = problem.groups * panels_.count * panel_floats_;
    packs_as_it_runs = repacks && blocks_.count == 1;

    const int64_t packing = transform.taps * transform.taps * slices_.longest() * panels_.width;
    const int64_t running = points_ * (source_step_ + product_step_);
    scratch.per_thread = packs_as_it_runs ? running + panel_floats_ + packing : std::max(running, packing);
  }

  void pack(const Workers& workers, Weights weights, float* packed) const override {
    workers.for_each(problem_.groups * panels_.count * slices_.count, [&](int64_t task, float* taps) {
      const int64_t group = task / slices_.count / panels_.count, panel = task / slices_.count % panels_.count;
      pack_slice(weights, group, panel, task % slices_.count, taps, packed + panel_offset(group, panel));
    });
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    std::atomic<bool> is_finite = true;
    const int64_t tasks = problem_.groups * blocks_.count * panel_runs_.count;
    workers.at_most(threads_).for_each(tasks, [&](int64_t task, float* sources) {
      const int64_t run = task / (problem_.groups * blocks_.count), group = task % problem_.groups;
      const int64_t block = task / problem_.groups % blocks_.count, first = blocks_.start(block),
                    count = blocks_.size(block);
      for (int64_t tile = 0; tile < count; ++tile) {
        tiles_.transform_source(first + tile, source.from(0, group * problem_.inputs), problem_.inputs, zeros_.data(),
                                sources + tile * input_pitch_, source_step_);
      }
      Lookahead lookahead;
      if (looks_ahead_ && group == 0) {
        tiles_.look_ahead(first, count, destination.result, false, lookahead);
        tiles_.look_ahead(first, count, destination.addend, false, lookahead);
        tiles_.look_ahead(first + count, count, source, true, lookahead);
      }
      const int64_t end = panel_runs_.start(run + 1);
      for (int64_t panel = panel_runs_.start(run); panel < end; ++panel) {
        const Rows products{sources + points_ * source_step_, panels_.padded_size(panel)};
        float* const own_panel = products.data + points_ * product_step_;
        for (int64_t slice = 0; !weights.packed && slice < slices_.count; ++slice) {
          pack_slice(weights, group, panel, slice, own_panel + panel_floats_, own_panel);
        }
        multiply(sources, count, weights.packed ? weights.packed + panel_offset(group, panel) : own_panel, products,
                 lookahead, end - panel);
        const Destination own = from_channel(destination, group * problem_.outputs + panels_.start(panel));
        for (int64_t tile = 0; tile < count; ++tile) {
          int64_t pixels[max_tile_pixels];
          tiles_.result_pixels(first + tile, pixels);
          if (!transform_.transform_result(products[tile], product_step_, panels_.size(panel), pixels, own))
            is_finite = false;
        }
      }
    });
    return is_finite;
  }

 private:
  /// Transforms some of a panel's inputs. `taps` is room for their plain weights.
  void pack_slice(Weights weights, int64_t group, int64_t panel, int64_t slice, float* taps, float* packed) const {
    const int64_t first = slices_.start(slice), count = slices_.size(slice), pitch = panels_.padded_size(panel);
    const int64_t stride = problem_.window.rows.stride, side = transform_.taps, size = count * pitch;
    for (int64_t phase = 0; phase < stride * stride; ++phase) {
      for (int64_t tap = 0; tap < side * side; ++tap) {
        const int64_t row = tap / side * stride + phase / stride, column = tap % side * stride + phase % stride;
        if (std::max(row, column) < problem_.window.rows.taps) {
          pack_panel(kernels_, problem_.single_tap(row, column), weights, group, panels_, panel, first, count,
                     taps + tap * size);
        } else {
          std::fill_n(taps + tap * size, size, 0.0f);
        }
      }
      transform_.transform_weights(taps, size, size, packed + (phase * problem_.inputs + first) * pitch,
                                   point_step(terms_.total * pitch));
    }
  }

  int64_t panel_offset(int64_t group, int64_t panel) const { return (group * panels_.count + panel) * panel_floats_; }

  void multiply(const float* sources, int64_t count, const float* weights, Rows products, Lookahead& lookahead,
                int64_t panels_left) const {
    Product product{.rows = count, .columns = products.pitch, .left_pitch = input_pitch_, .destination = {}};
    int64_t products_left = panels_left * points_ * terms_.count;
    for (int64_t point = 0; point < points_; ++point) {
      const Rows sums = products.from(0, point * product_step_);
      product.left = sources + point * source_step_;
      product.right = weights + point * point_step(terms_.total * products.pitch);
      for (int64_t block = 0; block < terms_.count; ++block) {
        product.depth = terms_.size(block);
        const int64_t size = product.depth * products.pitch;
        product.destination = {sums, block > 0 ? sums : Rows{}};
        product.weights = {product.right + size, size};
        product.pixels = lookahead.next(products_left--);
        kernels_.multiply(product);
        product.left += product.depth;
        product.right += size;
      }
    }
  }

  const Kernels& kernels_;
  const WinogradKernels& transform_;
  Correlation problem_;
  Tiles tiles_;
  Panels panels_;
  Split terms_, slices_, blocks_, panel_runs_;
  int64_t points_, input_pitch_, source_step_, product_step_, panel_floats_;
  bool looks_ahead_;
  int threads_;
  std::vector<float> zeros_;
};

/// At each point, the gradient of the transformed weights is a sum over tiles. A piece keeps those sums for a block
/// of outputs and inputs, and transforms them back at the end.
class WinogradGradient final : public GradientAlgorithm {
 public:
  static constexpr int64_t block_channels = 64;

  WinogradGradient(const Correlation& problem, const Target& target, const WinogradKernels& transform)
      : kernels_(*target.kernels),
        transform_(transform),
        problem_(problem),
        tiles_(problem, transform),
        inputs_(phases(problem) * problem.inputs, kernels_),
        panel_runs_(Split::at_most(inputs_.count, block_channels / kernels_.panel_width)),
        outputs_(Split::at_most(problem.outputs, 2 * block_channels)),
        points_(transform.points() * transform.points()),

        chunk_tiles_(36 * 64 / points_),
        zeros_(std::max(problem.inputs, problem.outputs)) {
    const int threads = threads_for(problem.multiply_adds() / 2, target.threads);
    name = name_of(transform);
    pieces = problem.groups * outputs_.count * panel_runs_.count;
    parts = std::min<int64_t>(pieces % threads == 0 || pieces > 4 * threads ? 1 : threads, tiles_.count());
    // With more pieces, each would fetch mostly the channels of the others.
    looks_ahead_ = spills(problem, threads) && pieces <= 2;
    output_pitch_ = aligned(outputs_.longest());
    source_step_ = point_step(chunk_tiles_ * inputs_.width + kernels_.lanes);
    gradient_step_ = point_step(chunk_tiles_ * output_pitch_);
    total_step_ = point_step(outputs_.longest() * inputs_.width);
    scratch_floats = points_ * (source_step_ + gradient_step_ + panel_runs_.longest() * total_step_);
  }

  void run(Rows source, Rows gradient, int64_t part, int64_t piece, float* sources, float* result) const override {
    const int64_t run = piece % panel_runs_.count, block = piece / panel_runs_.count % outputs_.count;
    const int64_t group = piece / panel_runs_.count / outputs_.count, outputs = outputs_.size(block);
    const int64_t first_output = group * problem_.outputs + outputs_.start(block), first_panel = panel_runs_.start(run);
    float* const gradients = sources + points_ * source_step_;
    const auto totals = [&](int64_t panel) {
      return Rows{gradients + points_ * (gradient_step_ + (panel - first_panel) * total_step_),
                  inputs_.padded_size(panel)};
    };

    const Split tiles{tiles_.count(), parts}, chunks = Split::at_most(tiles.size(part), chunk_tiles_);
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      const int64_t first = tiles.start(part) + chunks.start(chunk), count = chunks.size(chunk);
      transform_gradients(gradient.from(0, first_output), outputs, first, count, gradients);
      Lookahead lookahead;
      if (looks_ahead_) {
        tiles_.look_ahead(first + count, count, gradient, false, lookahead);
        tiles_.look_ahead(first + count, count, source, true, lookahead);
      }
      for (int64_t panel = first_panel; panel < panel_runs_.start(run + 1); ++panel) {
        const int64_t pitch = inputs_.padded_size(panel);
        for (int64_t tile = 0; tile < count; ++tile) {
          tiles_.transform_source(first + tile, source.from(0, group * problem_.inputs + inputs_.start(panel)),
                                  inputs_.size(panel) / phases(problem_), zeros_.data(), sources + tile * pitch,
                                  source_step_);
        }
        for (int64_t point = 0; point < points_; ++point) {
          const Rows sums = totals(panel).from(0, point * total_step_);
          kernels_.multiply({.rows = outputs,
                             .columns = pitch,
                             .depth = count,
                             .left = gradients + point * gradient_step_,
                             .left_pitch = 1,
                             .left_step = output_pitch_,
                             .right = sources + point * source_step_,
                             .destination = {sums, chunk > 0 ? sums : Rows{}},
                             .weights = {gradients + (point + 1) * gradient_step_, gradient_step_},
                             .pixels = looks_ahead_
                                           ? lookahead.next((panel_runs_.start(run + 1) - panel) * points_ - point)
                                           : Upcoming{sums.data + total_step_, total_step_}});
        }
      }
    }

    const Rows taps{result, problem_.inputs};
    for (int64_t panel = first_panel; panel < panel_runs_.start(run + 1); ++panel) {
      for (int64_t output = 0; output < outputs; ++output) {
        const Rows own = taps.from((first_output + output) * problem_.window.taps(), inputs_.start(panel));
        const bool is_phased = phases(problem_) > 1;
        transform_.restore_weights(totals(panel)[output], total_step_, inputs_.size(panel),
                                   is_phased ? Rows{sources, inputs_.width} : own);
        if (is_phased) interleave_phases({sources, inputs_.width}, own);
      }
    }
  }

 private:
  /// With a stride, all the phases are in one panel, and each tap of the window is a tap of one of them.
  void interleave_phases(Rows phased, Rows taps) const {
    const int64_t stride = problem_.window.rows.stride, side = problem_.window.rows.taps;
    for (int64_t tap = 0; tap < side * side; ++tap) {
      const int64_t row = tap / side, column = tap % side, phase = row % stride * stride + column % stride;
      std::copy_n(phased[row / stride * transform_.taps + column / stride] + phase * problem_.inputs, problem_.inputs,
                  taps[tap]);
    }
  }

  void transform_gradients(Rows gradient, int64_t channels, int64_t first, int64_t count, float* points) const {
    for (int64_t tile = 0; tile < count; ++tile) {
      int64_t places[max_tile_pixels];
      const float* pixels[max_tile_pixels];
      tiles_.result_pixels(first + tile, places);
      std::transform(places, places + transform_.outputs * transform_.outputs, pixels,
                     [&](int64_t place) { return place < 0 ? zeros_.data() : gradient[place]; });
      transform_.transform_gradient(pixels, channels, points + tile * output_pitch_, gradient_step_);
    }
  }

  const Kernels& kernels_;
  const WinogradKernels& transform_;
  Correlation problem_;
  Tiles tiles_;
  Panels inputs_;
  Split panel_runs_, outputs_;
  int64_t points_, chunk_tiles_, output_pitch_, source_step_, gradient_step_, total_step_;
  bool looks_ahead_;
  std::vector<float> zeros_;
};

/// Estimates in cycles of one core, for one group. They depend on shapes alone, so a layer gets the same algorithm
/// on every run.
class Costs {
 public:
  struct Choice {
    /// Null for the direct algorithm.
    const WinogradKernels* transform;
    double cycles;
  };

  Costs(const Correlation& problem, const Kernels& kernels) : problem_(problem), kernels_(kernels) {}

  double direct(bool repacks) const {
    const auto pixels = static_cast<double>(problem_.pixels());
    return static_cast<double>(problem_.window.taps()) * overlapped(pixels * product(), traffic(repacks)) +
           pixels * vectors(problem_.outputs);
  }

  Choice forward(bool repacks) const {
    const auto repeats = static_cast<double>(phases(problem_));
    const auto stride = static_cast<double>(problem_.window.rows.stride);
    return cheapest(direct(repacks), [&](const WinogradKernels& transform, double tiles) {
      return repeats * overlapped(tiles * product(), traffic(repacks)) + tiles * transforms(transform, stride);
    });
  }

  Choice weight_gradient() const {
    const double direct = problem_.multiply_adds() / static_cast<double>(problem_.groups) / (2 * kernels_.lanes);
    const double product = vectors(phases(problem_) * problem_.inputs) * static_cast<double>(problem_.outputs) / 2;
    // Each block of outputs transforms the source again, and each block of inputs the gradient.
    const double repeats =
        std::max(1.0, std::min<double>(problem_.inputs, problem_.outputs) / (1.5 * WinogradGradient::block_channels));
    if (phases(problem_) > 1 && phases(problem_) * problem_.inputs > kernels_.panel_width) return {nullptr, direct};
    return cheapest(direct, [&](const WinogradKernels& transform, double tiles) {
      return (tiles + 12) * product +
             tiles * repeats * transforms(transform, static_cast<double>(problem_.window.rows.stride));
    });
  }

 private:
  /// Of reading one from beyond the caches.
  static constexpr double cycles_per_weight = 0.8;

  double vectors(int64_t channels) const { return static_cast<double>(ceil_divide(channels, kernels_.lanes)); }
  /// Of one multiply-add for each input and output channel, and of reading a weight for each.
  double product() const { return static_cast<double>(problem_.inputs) * vectors(problem_.outputs) / 2; }
  double traffic(bool repacks) const {
    return static_cast<double>(problem_.inputs * problem_.outputs) * cycles_per_weight * (repacks ? 2.5 : 1);
  }
  /// Of one point of one tile, in and out.
  double transforms(const WinogradKernels& transform, double stride) const {
    return (stride * vectors(static_cast<int64_t>(stride) * problem_.inputs) + vectors(problem_.outputs) + 1) *
           (2.5 + 0.25 * transform.points());
  }
  /// Prefetching hides most of the shorter of the two.
  static double overlapped(double first, double second) {
    return std::max(first, second) + 0.3 * std::min(first, second);
  }

  /// `cost(transform, tiles)` is that of one point. Winograd must win clearly, since it is less exact.
  template <class Cost>
  Choice cheapest(double direct, const Cost& cost) const {
    const auto& [rows, columns] = problem_.window;
    const bool is_square = rows.stride == columns.stride && rows.taps == columns.taps;
    const bool strides_and_dilates = rows.stride > 1 && (rows.dilation > 1 || columns.dilation > 1);
    Choice best{nullptr, direct};
    if (!is_square || strides_and_dilates || problem_.is_depthwise()) return best;
    for (const WinogradKernels& transform : kernels_.winograd) {
      if (transform.taps != ceil_divide(rows.taps, rows.stride)) continue;
      const double own = transform.points() * transform.points() *
                         cost(transform, static_cast<double>(Tiles(problem_, transform).count()));
      if (own < std::min(best.cycles, 0.9 * direct)) best = {&transform, own};
    }
    return best;
  }

  const Correlation& problem_;
  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<Algorithm> make_winograd(const Correlation& problem, const Target& target, bool repacks) {
  const WinogradKernels* transform = Costs(problem, *target.kernels).forward(repacks).transform;
  return transform ? std::make_unique<Winograd>(problem, target, *transform, repacks) : nullptr;
}

std::unique_ptr<GradientAlgorithm> make_winograd_gradient(const Correlation& problem, const Target& target) {
  const WinogradKernels* transform = Costs(problem, *target.kernels).weight_gradient().transform;
  return transform ? std::make_unique<WinogradGradient>(problem, target, *transform) : nullptr;
}

double direct_cycles(const Correlation& problem, const Kernels& kernels) {
  return static_cast<double>(problem.groups) * Costs(problem, kernels).direct(false);
}

double estimate_cycles(const Correlation& problem, const Kernels& kernels) {
  if (problem.is_depthwise()) return problem.multiply_adds() / kernels.lanes;
  return static_cast<double>(problem.groups) * Costs(problem, kernels).forward(false).cycles;
}

}  // namespace mpsnn::cpu
