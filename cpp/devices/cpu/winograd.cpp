// Winograd convolution. A task takes a block of tiles through all three stages, so that what lies between them
// stays in its cache: transform the source, multiply at each point, transform back.

#include <atomic>

#include "devices/cpu/point_products.h"
#include "devices/cpu/winograd_tiles.h"

namespace mpsnn::cpu {
namespace {

class Winograd final : public Algorithm {
 public:
  Winograd(const Correlation& problem, const Target& target, const WinogradKernels& transform, bool repacks,
           bool crosses)
      : kernels_(*target.kernels),
        transform_(transform),
        problem_(problem),
        tiles_(problem, transform),
        phases_(problem, transform),
        points_(transform.points() * transform.points()),

        threads_(threads_for(problem.multiply_adds() / 2, target.threads)),
        looks_ahead_(spills(problem, threads_)),
        zeros_(problem.inputs) {
    const int64_t runs = cut_into_tasks(repacks, crosses);
    products_ = crosses ? make_crossed_products(problem, kernels_, points_, runs)
                        : make_plain_products(problem, kernels_, points_, phases_.count());
    panel_runs_ = {products_->panels.count, std::min(runs, products_->panels.count)};
    name = name_of(transform) + (crosses ? ", crossed" : "");
    packed_floats = products_->packed_floats;
    packs_as_it_runs = repacks && blocks_.count == 1;

    const int64_t packing =
        transform.taps * transform.taps * products_->slices.longest() * products_->packing_panels.width;
    const int64_t running = products_->floats(blocks_.longest());
    panel_floats_ = packed_floats / (problem.groups * products_->panels.count);
    scratch.per_thread = packs_as_it_runs ? running + panel_floats_ + packing : std::max(running, packing);
  }

  bool pack(const Workers& workers, Weights weights, float* packed) const override {
    const int64_t panels = products_->packing_panels.count, slices = products_->slices.count;
    workers.for_each(problem_.groups * panels * slices, [&](int64_t task, float* taps) {
      const int64_t group = task / slices / panels, panel = task / slices % panels;
      pack_slice(weights, group, panel, task % slices, taps, packed + products_->origin(group, panel));
    });
    return products_->finish_packing(workers, packed);
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    std::atomic<bool> is_finite = true;
    const int64_t tasks = problem_.groups * blocks_.count * panel_runs_.count;
    workers.at_most(threads_).for_each(tasks, [&](int64_t task, float* memory) {
      if (!run_task(task, memory, source, weights, destination)) is_finite = false;
    });
    return is_finite;
  }

 private:
  /// Cuts the tiles into blocks, and returns how many tasks share each block's outputs.
  int64_t cut_into_tasks(bool repacks, bool crosses) {
    // Small weights stay in L2 beside a small block. Large ones stream by, and a larger block pays for the trip.
    const Panels panels(problem_.outputs, kernels_);
    const int64_t terms = aligned(phases_.count() * problem_.inputs), tiles = tiles_.count();
    const bool keeps_weights = points_ * terms * panels.padded_channels() <= cached_weight_floats;
    const int64_t most = keeps_weights ? std::clamp<int64_t>(64 * 1024 / (points_ * (terms + panels.width)), 12, 48)
                         : crosses     ? 72
                         : problem_.inputs <= 128 ? 30
                                                  : 60;
    const bool weights_outweigh_tiles = tiles < problem_.outputs / (crosses ? 2 : 4);
    blocks_ = Split::at_most(tiles, repacks && weights_outweigh_tiles ? 2 * most : most);
    const int64_t tasks = blocks_.count * problem_.groups;
    if (tasks >= 4 * threads_ || tasks % threads_ == 0) return 1;
    // Threads that share out the outputs each transform the source for themselves.
    const int64_t runs = weights_outweigh_tiles ? std::min(panels.count, ceil_divide(threads_, blocks_.count)) : 1;
    if (blocks_.count * runs % threads_ != 0)
      blocks_.count = std::min(round_up(blocks_.count * runs, threads_) / runs, tiles);
    return runs;
  }

  bool run_task(int64_t task, float* memory, Rows source, Weights weights, const Destination& destination) const {
    const int64_t run = task / (problem_.groups * blocks_.count), group = task % problem_.groups;
    const int64_t block = task / problem_.groups % blocks_.count, first = blocks_.start(block),
                  count = blocks_.size(block);
    const auto [sources, pitch, step] = products_->sources(memory, count);
    for (int64_t tile = 0; tile < count; ++tile) {
      tiles_.transform_source(first + tile, source.from(0, group * problem_.inputs), problem_.inputs, zeros_.data(),
                              sources + tile * pitch, step);
    }

    Lookahead lookahead;
    if (looks_ahead_ && group == 0) {
      tiles_.look_ahead(first, count, destination.result, false, lookahead);
      tiles_.look_ahead(first, count, destination.addend, false, lookahead);
      tiles_.look_ahead(first + count, count, source, true, lookahead);
    }
    const Panels& panels = products_->panels;
    bool is_finite = true;
    for (int64_t panel = panel_runs_.start(run), end = panel_runs_.start(run + 1); panel < end; ++panel) {
      float* const own_panel = memory + products_->floats(count);
      for (int64_t slice = 0; !weights.packed && slice < products_->slices.count; ++slice) {
        pack_slice(weights, group, panel, slice, own_panel + panel_floats_, own_panel);
      }
      const auto sums =
          products_->multiply(weights.packed ? weights.packed + products_->origin(group, panel) : own_panel, panel,
                              memory, count, lookahead, end - panel - 1);
      if (!sums) return false;
      const Destination own = from_channel(destination, group * problem_.outputs + panels.start(panel));
      for (int64_t tile = 0; tile < count; ++tile) {
        int64_t pixels[max_tile_pixels];
        tiles_.result_pixels(first + tile, pixels);
        is_finite &=
            transform_.transform_result(sums->data + tile * sums->pitch, sums->step, panels.size(panel), pixels, own);
      }
    }
    return is_finite;
  }

  /// Transforms some of a panel's inputs. `taps` is room for their plain weights.
  void pack_slice(Weights weights, int64_t group, int64_t panel, int64_t slice, float* taps, float* packed) const {
    const Panels& panels = products_->packing_panels;
    const int64_t first = products_->slices.start(slice), count = products_->slices.size(slice);
    const int64_t side = transform_.taps, size = count * panels.padded_size(panel);
    for (int64_t phase = 0; phase < phases_.count(); ++phase) {
      for (int64_t tap = 0; tap < side * side; ++tap) {
        const int64_t row = phases_.tap(phase / phases_.per_axis, tap / side),
                      column = phases_.tap(phase % phases_.per_axis, tap % side);
        if (std::max(row, column) < problem_.window.rows.taps) {
          pack_panel(kernels_, problem_.single_tap(row, column), weights, group, panels, panel, first, count,
                     taps + tap * size);
        } else {
          std::fill_n(taps + tap * size, size, 0.0f);
        }
      }
      const PointProducts::Points place = products_->place(packed, panel, phase, slice);
      transform_.transform_weights(taps, size, size, place.data, place.step);
    }
  }

  const Kernels& kernels_;
  const WinogradKernels& transform_;
  Correlation problem_;
  Tiles tiles_;
  Phases phases_;
  int64_t points_;
  std::unique_ptr<PointProducts> products_;
  int threads_;
  bool looks_ahead_;
  std::vector<float> zeros_;
  Split blocks_, panel_runs_;
  int64_t panel_floats_;
};

}  // namespace

std::unique_ptr<Algorithm> make_winograd(const Correlation& problem, const Target& target,
                                         const WinogradKernels& transform, bool repacks, bool crosses) {
  return std::make_unique<Winograd>(problem, target, transform, repacks, crosses);
}

}  // namespace mpsnn::cpu
