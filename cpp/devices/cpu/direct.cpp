// Convolution as a matrix product that reads the source where it lies, through a table of pointers.

#include <cstring>

#include "devices/cpu/correlation.h"

namespace mpsnn::cpu {
namespace {

/// The part of a panel's weights that one product reads, and the source under a block of pixels, share L2.
constexpr int64_t panel_floats = 48 * 1024, source_floats = 64 * 1024;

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

/// The results of a run whose taps from `first_tap` to `last_tap` all fall inside the image, as a range within it.
std::pair<int64_t, int64_t> inside(const WindowAxis& axis, int64_t column, int64_t run, int64_t first_tap,
                                   int64_t last_tap) {
  const int64_t begin = std::clamp<int64_t>(ceil_divide(-axis.position(column, first_tap), axis.stride), 0, run);
  return {begin,
          std::clamp<int64_t>(ceil_divide(axis.source - axis.position(column, last_tap), axis.stride), begin, run)};
}

class Direct final : public Algorithm {
 public:
  Direct(const Correlation& problem, const Target& target, bool repacks)
      : kernels_(*target.kernels),
        problem_(problem),
        panels_(problem.outputs, kernels_),
        threads_(threads_for(problem.multiply_adds(), target.threads)) {
    const Window& window = problem.window;
    // With few channels, the taps of a row are one segment, so that the product's inner loop is long.
    taps_per_segment_ = problem.groups == 1 && window.columns.dilation == 1 && problem.inputs < 32
                            ? std::max<int64_t>(window.columns.taps, 1)
                            : 1;
    segments_ = window.taps() / taps_per_segment_;
    depth_ = problem.inputs * taps_per_segment_;
    is_plain_ = window.is_pointwise();
    const auto& steps = problem.results;
    is_dense_ = steps.offset == 0 && steps.column == 1 && steps.row == window.columns.result &&
                steps.image == steps.row * window.rows.result;

    const int64_t most_terms = panel_floats / kernels_.panel_width;
    depth_blocks_ = Split::at_most(depth_, most_terms);
    segment_blocks_ = Split::at_most(segments_, most_terms / depth_);
    const int64_t per_pixel =
        problem.groups * problem.inputs * std::min(window.taps(), window.rows.stride * window.columns.stride);
    const int64_t most_pixels = std::min(std::clamp<int64_t>(source_floats / std::max<int64_t>(per_pixel, 1), 72, 360),
                                         std::max<int64_t>(32768 / (segments_ + 1), 6));
    blocks_ = Split::at_most(problem.pixels(), most_pixels);
    const int64_t all_panels = problem.groups * panels_.count;
    // Too few tasks to share out evenly are cut further, while a block still fills the product's tiles.
    while (blocks_.count * all_panels < 8 * threads_ && (blocks_.count * all_panels) % threads_ != 0 &&
           blocks_.longest() >= 24)
      ++blocks_.count;
    // A task takes several panels if there are blocks enough, so that it makes its table once.
    panel_runs_ = {all_panels,
                   std::clamp<int64_t>(threads_ > 1 ? ceil_divide(16 * threads_, blocks_.count) : 1, 1, all_panels)};

    name = "direct";
    packed_floats = problem.groups * panels_.padded_channels() * segments_ * depth_;
    looks_ahead_ = is_dense_ && spills(problem, threads_);
    keeps_weights_ = looks_ahead_ && packed_floats <= panel_floats;
    table_floats_ = aligned(2 * (segments_ + 1) * blocks_.longest());
    scratch.per_thread = table_floats_ + (taps_per_segment_ > 1 ? segments_ * blocks_.longest() * depth_ : 0);
    packs_as_it_runs = repacks && blocks_.count == 1;
    panel_start_ = aligned(scratch.per_thread);
    if (packs_as_it_runs) scratch.per_thread = panel_start_ + panels_.width * segments_ * depth_;
    zeros_.resize(is_plain_ ? 0 : problem.groups * depth_);
  }

  void pack(const Workers& workers, Weights weights, float* packed) const override {
    const Split tasks = Split::among(workers.threads, problem_.groups * panels_.count,
                                     elements_per_task / (panels_.width * segments_ * depth_ + 1));
    workers.for_each(tasks.count, [&](int64_t task, float*) {
      for (int64_t index = tasks.start(task); index < tasks.start(task + 1); ++index) {
        pack_one(weights, index, packed + panel_offset(index));
      }
    });
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    workers.at_most(threads_).for_each(blocks_.count * panel_runs_.count, [&](int64_t task, float* memory) {
      const int64_t block = task / panel_runs_.count, run = task % panel_runs_.count, first = blocks_.start(block);
      Product product{.rows = blocks_.size(block), .left_pitch = source.pitch, .destination = {}};
      auto* const places = reinterpret_cast<int64_t*>(memory);
      auto* const table = reinterpret_cast<const float**>(places + product.rows);
      if (!is_plain_) fill_table(source, first, product.rows, table, memory + table_floats_);
      if (!is_dense_) fill_places(first, product.rows, places);
      product.destination_rows = is_dense_ ? nullptr : places;

      Destination own = destination;
      own.result = destination.result.from(is_dense_ ? first : 0);
      own.addend = destination.addend.from(is_dense_ ? first : 0);
      for (int64_t index = panel_runs_.start(run); index < panel_runs_.start(run + 1); ++index) {
        // Each panel fetches its share of the next block's pixels, which would otherwise stall its first tile.
        const int64_t next = first + product.rows,
                      count = looks_ahead_ ? std::min(product.rows, problem_.pixels() - next) : 0;
        const auto share = [&](Rows image) {
          const int64_t floats = count * image.pitch / (problem_.groups * panels_.count);
          return Upcoming{image[next] + index * floats, floats};
        };
        product.pixels = share(destination.addend.data ? destination.addend : destination.result);
        product.weights = is_plain_ && keeps_weights_ ? share(source) : Upcoming{};
        product.right = weights.packed ? weights.packed + panel_offset(index) : memory + panel_start_;
        if (!weights.packed) pack_one(weights, index, memory + panel_start_);
        multiply_panel(product, is_plain_ ? nullptr : table, source[is_plain_ ? first : 0], index, own);
      }
    });
    return true;
  }

 private:
  void pack_one(Weights weights, int64_t index, float* panel) const {
    pack_panel(kernels_, problem_, weights, index / panels_.count, panels_, index % panels_.count, 0, problem_.inputs,
               panel);
  }

  int64_t panel_offset(int64_t index) const {
    return (index / panels_.count * panels_.padded_channels() + panels_.start(index % panels_.count)) * segments_ *
           depth_;
  }

  /// A long sum is taken in blocks, each of which adds to the results of those before it.
  void multiply_panel(Product& product, const float* const* table, const float* pixels, int64_t index,
                      const Destination& all) const {
    const int64_t group = index / panels_.count, panel = index % panels_.count;
    const Destination destination = from_channel(all, group * problem_.outputs + panels_.start(panel));
    const int64_t blocks = segment_blocks_.count * depth_blocks_.count;
    product.columns = panels_.size(panel);
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t segments = block / depth_blocks_.count, terms = block % depth_blocks_.count;
      product.segments = segment_blocks_.size(segments);
      product.depth = depth_blocks_.size(terms);
      product.left_offset = group * problem_.inputs + depth_blocks_.start(terms);
      product.left = pixels + product.left_offset;
      product.left_table = table ? table + segment_blocks_.start(segments) * product.rows : nullptr;
      product.destination = block == 0 ? destination : Destination{destination.result, destination.result};
      product.destination.activation = block + 1 == blocks ? destination.activation : nullptr;
      const int64_t size = product.segments * product.depth * panels_.padded_size(panel);
      if (!keeps_weights_) product.weights = {product.right + size, size};
      kernels_.multiply(product);
      product.right += size;
    }
  }

  void fill_places(int64_t first, int64_t count, int64_t* places) const {
    for_each_row_run(problem_.window, first, count,
                     [&](int64_t index, int64_t image, int64_t row, int64_t column, int64_t run) {
                       for (int64_t step = 0; step < run; ++step)
                         places[index + step] = problem_.result_pixel(image, row, column + step);
                     });
  }

  /// A segment of several taps that is not contiguous in the source, as at a border, is copied to `spare`.
  void fill_table(Rows source, int64_t first, int64_t count, const float** table, float* spare) const {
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
                copy_window_row(problem_, source, image, y, column + step, 0, depth_, spare);
                entries[step] = spare;
                spare += depth_;
              }
            }
          }
        });
  }

  const Kernels& kernels_;
  Correlation problem_;
  Panels panels_;
  int threads_;
  int64_t taps_per_segment_, segments_, depth_, table_floats_, panel_start_;
  /// Whether result i reads only source pixel i, and whether it is destination pixel i.
  bool is_plain_, is_dense_;
  /// Whether pixels are worth prefetching, and whether the weights stay in L2 and so are not.
  bool looks_ahead_, keeps_weights_;
  Split blocks_, panel_runs_, segment_blocks_, depth_blocks_;
  std::vector<float> zeros_;
};

/// For each output channel and each weight of it, the sum over pixels of the gradient times the source under that
/// weight. The source under a panel of weights is gathered for a few pixels at a time, into L1.
class DirectGradient final : public GradientAlgorithm {
 public:
  DirectGradient(const Correlation& problem, const Target& target)
      : kernels_(*target.kernels), problem_(problem), panels_(problem.window.taps() * problem.inputs, kernels_) {
    const int threads = threads_for(problem.multiply_adds(), target.threads);
    const int64_t all_panels = problem.groups * panels_.count;
    // A piece's weights stay in L2 while the pixels stream by.
    runs_ = Split::at_most(all_panels, source_floats / (panels_.width * problem.outputs));
    const bool has_few_pixels = problem.pixels() < 2 * std::min(panels_.channels, problem.outputs);
    if (has_few_pixels || runs_.count >= threads) runs_.count = std::min(round_up(runs_.count, threads), all_panels);
    pixels_ = {problem.pixels(),
               std::clamp<int64_t>(runs_.count % threads == 0 || runs_.count > 4 * threads ? 1 : threads, 1,
                                   problem.pixels())};
    name = "direct";
    parts = pixels_.count;
    pieces = runs_.count;
    scratch_floats = chunk_pixels * panels_.width;
  }

  void run(Rows source, Rows gradient, int64_t part, int64_t piece, float* patches, float* result) const override {
    const Split chunks = Split::at_most(pixels_.size(part), chunk_pixels);
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      const int64_t first = pixels_.start(part) + chunks.start(chunk), count = chunks.size(chunk);
      for (int64_t index = runs_.start(piece); index < runs_.start(piece + 1); ++index) {
        const int64_t group = index / panels_.count, panel = index % panels_.count;
        gather_patches(source.from(0, group * problem_.inputs), first, count, panel, patches);
        const Rows totals = Rows{result, panels_.channels}.from(group * problem_.outputs, panels_.start(panel));
        kernels_.multiply({.rows = problem_.outputs,
                           .columns = panels_.size(panel),
                           .depth = count,
                           .left = gradient[first] + group * problem_.outputs,
                           .left_pitch = 1,
                           .left_step = gradient.pitch,
                           .right = patches,
                           .destination = {totals, chunk > 0 ? totals : Rows{}}});
      }
    }
  }

 private:
  static constexpr int64_t chunk_pixels = 112;

  void gather_patches(Rows source, int64_t first, int64_t count, int64_t panel, float* patches) const {
    const auto& [rows, columns] = problem_.window;
    const int64_t pitch = panels_.padded_size(panel), size = panels_.size(panel),
                  row_weights = columns.taps * problem_.inputs;
    float zero = 0;
    if (pitch > size) kernels_.copy({&zero, 0, 0}, {patches + size, pitch, 1}, count, pitch - size);
    if (problem_.window.is_pointwise())
      return kernels_.copy({source[first] + panels_.start(panel), source.pitch, 1}, {patches, pitch, 1}, count, size);

    const bool is_contiguous = columns.dilation == 1 && source.pitch == problem_.inputs && problem_.inputs < 32;
    for_each_row_run(
        problem_.window, first, count, [&](int64_t index, int64_t image, int64_t row, int64_t column, int64_t run) {
          for (int64_t done = 0, length = 0; done < size; done += length) {
            // The next stretch of the panel that is contiguous in the source: within one tap, or one row of taps.
            const int64_t weight = panels_.start(panel) + done, within = weight % row_weights,
                          channel = within % problem_.inputs;
            length = std::min(size - done, is_contiguous ? row_weights - within : problem_.inputs - channel);
            const int64_t tap = within / problem_.inputs, y = rows.position(row, weight / row_weights);
            const bool is_inside = y >= 0 && y < rows.source;
            const auto [begin, end] =
                inside(columns, column, is_inside ? run : 0, tap, (within + length - 1) / problem_.inputs);
            const Rows patch = Rows{patches, pitch}.from(index, done);
            if (begin < end) {
              const int64_t pixel = (image * rows.source + y) * columns.source + columns.position(column + begin, tap);
              kernels_.copy({source[pixel] + channel, source.pitch * columns.stride, 1}, {patch[begin], pitch, 1},
                            end - begin, length);
            }
            for (int64_t step = 0; step < run; ++step) {
              if (step == begin && (step = end) == run) break;
              copy_window_row(problem_, source, image, y, column + step, within, length, patch[step]);
            }
          }
        });
  }

  const Kernels& kernels_;
  Correlation problem_;
  /// Over the weights of one output channel.
  Panels panels_;
  Split runs_, pixels_;
};

}  // namespace

std::unique_ptr<Algorithm> make_direct(const Correlation& problem, const Target& target, bool repacks) {
  return std::make_unique<Direct>(problem, target, repacks);
}

std::unique_ptr<GradientAlgorithm> make_direct_gradient(const Correlation& problem, const Target& target) {
  return std::make_unique<DirectGradient>(problem, target);
}

}  // namespace mpsnn::cpu
