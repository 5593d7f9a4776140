// Convolution as a matrix product that reads the source where it lies, through a table of pointers.

#include "devices/cpu/window_table.h"

namespace mpsnn::cpu {
namespace {

/// The part of a panel's weights that one product reads, and the source under a block of pixels, share L2.
constexpr int64_t panel_floats = 48 * 1024, source_floats = 64 * 1024;

class Direct final : public Algorithm {
 public:
  Direct(const Correlation& problem, const Target& target, bool repacks)
      : kernels_(*target.kernels),
        problem_(problem),
        table_(problem, joins_taps(problem)),
        segments_(table_.segments()),
        depth_(table_.depth()),
        panels_(problem.outputs, kernels_),
        threads_(threads_for(problem.multiply_adds(), target.threads)) {
    const Window& window = problem.window;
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
    looks_ahead_ = problem.is_dense() && spills(problem, threads_);
    keeps_weights_ = looks_ahead_ && packed_floats <= panel_floats;
    packs_as_it_runs = repacks && blocks_.count == 1;
    scratch.per_thread = panel_start_ = table_.floats(blocks_.longest());
    if (packs_as_it_runs) scratch.per_thread = panel_start_ + panels_.width * segments_ * depth_;
  }

  bool pack(const Workers& workers, Weights weights, float* packed) const override {
    const Split tasks = Split::among(workers.threads, problem_.groups * panels_.count,
                                     elements_per_task / (panels_.width * segments_ * depth_ + 1));
    workers.for_each(tasks.count, [&](int64_t task, float*) {
      for (int64_t index = tasks.start(task); index < tasks.start(task + 1); ++index) {
        pack_one(weights, index, packed + panel_offset(index));
      }
    });
    return true;
  }

  bool run(const Workers& workers, Rows source, Weights weights, const Destination& destination) const override {
    workers.at_most(threads_).for_each(blocks_.count * panel_runs_.count, [&](int64_t task, float* memory) {
      const int64_t block = task / panel_runs_.count, run = task % panel_runs_.count, first = blocks_.start(block);
      Product product = table_.product(source, first, blocks_.size(block), destination, memory);
      for (int64_t index = panel_runs_.start(run); index < panel_runs_.start(run + 1); ++index) {
        // Each panel fetches its share of the next block's pixels, which would otherwise stall its first tile.
        const int64_t next = first + product.rows,
                      count = looks_ahead_ ? std::min(product.rows, problem_.pixels() - next) : 0;
        const auto share = [&](Rows image) {
          const int64_t floats = count * image.pitch / (problem_.groups * panels_.count);
          return Upcoming{image[next] + index * floats, floats};
        };
        product.pixels = share(destination.addend.data ? destination.addend : destination.result);
        product.weights = table_.is_plain() && keeps_weights_ ? share(source) : Upcoming{};
        product.right = weights.packed ? weights.packed + panel_offset(index) : memory + panel_start_;
        if (!weights.packed) pack_one(weights, index, memory + panel_start_);
        multiply_panel(product, index);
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
  void multiply_panel(const Product& whole, int64_t index) const {
    const int64_t group = index / panels_.count, panel = index % panels_.count;
    const Destination destination = from_channel(whole.destination, group * problem_.outputs + panels_.start(panel));
    const int64_t blocks = segment_blocks_.count * depth_blocks_.count;
    const float* weights = whole.right;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t segments = block / depth_blocks_.count, terms = block % depth_blocks_.count;
      Product product = whole.terms(segment_blocks_.start(segments), segment_blocks_.size(segments),
                                    group * problem_.inputs + depth_blocks_.start(terms), depth_blocks_.size(terms));
      product.columns = panels_.size(panel);
      product.right = weights;
      product.destination = destination.for_part(block == 0, block + 1 == blocks);
      const int64_t size = product.segments * product.depth * panels_.padded_size(panel);
      weights += size;
      if (!keeps_weights_) product.weights = {weights, size};
      kernels_.multiply(product);
    }
  }

  const Kernels& kernels_;
  Correlation problem_;
  WindowTable table_;
  int64_t segments_, depth_;
  Panels panels_;
  int threads_;
  int64_t panel_start_;
  /// Whether pixels are worth prefetching, and whether the weights stay in L2 and so are not.
  bool looks_ahead_, keeps_weights_;
  Split blocks_, panel_runs_, segment_blocks_, depth_blocks_;
};

}  // namespace

std::unique_ptr<Algorithm> make_direct(const Correlation& problem, const Target& target, bool repacks) {
  return std::make_unique<Direct>(problem, target, repacks);
}

}  // namespace mpsnn::cpu
