// Winograd convolution. A task takes a block of tiles through all three stages, so that what lies between them
// stays in its cache: transform the source, multiply at each point, transform back.

#include <atomic>

#include "devices/cpu/costs.h"
#include "devices/cpu/winograd_tiles.h"

namespace mpsnn::cpu {
namespace {

/// Rounding errors grow with the length of a sum, and the transforms magnify them, so long sums go in blocks.
constexpr int64_t max_terms = 256;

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

}  // namespace

std::unique_ptr<Algorithm> make_winograd(const Correlation& problem, const Target& target, bool repacks) {
  const WinogradKernels* transform = choose_transform(problem, *target.kernels, repacks);
  return transform ? std::make_unique<Winograd>(problem, target, *transform, repacks) : nullptr;
}

}  // namespace mpsnn::cpu
