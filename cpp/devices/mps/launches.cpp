#include "devices/mps/launches.h"

#include <cstring>

#include "devices/mps/kernel_arguments.h"

namespace mpsnn::mps {
namespace {

static_assert(max_axes == Shape::max_rank);

/// The elements that one thread reduces. A longer reduction takes several passes, which also keeps sums accurate.
constexpr int64_t elements_per_thread = 128;

int narrow(int64_t number) { return static_cast<int>(number); }

template <class Arguments>
Launch launch(const char* kernel, const Arguments& arguments, std::vector<BufferId> buffers, int64_t threads) {
  const auto bytes = std::as_bytes(std::span(&arguments, 1));
  return {kernel, {bytes.begin(), bytes.end()}, std::move(buffers), threads};
}

Walk walk(const View& whole, ChannelFormat format) {
  const View view = whole.coalesced();
  Walk walk{view.shape.rank(), {}, {}, narrow(view.offset), static_cast<int>(format)};
  std::ranges::transform(view.shape, walk.sizes, narrow);
  std::ranges::transform(view.strides, walk.strides, narrow);
  return walk;
}

/// Part of a buffer.
struct Part {
  BufferId buffer;
  View view;
};

Launch map_launch(const Formula& formula, const Part& result, std::vector<Part> operands,
                  const std::vector<Buffer>& buffers) {
  // The kernel always loads three operands.
  operands.resize(3, Part{operands[0].buffer, View::of({})});
  const auto of = [&](const Part& part) { return walk(part.view, buffers[part.buffer].format); };
  MapArguments arguments{static_cast<int>(formula.function),
                         formula.a,
                         formula.b,
                         formula.c,
                         of(result),
                         of(operands[0]),
                         of(operands[1]),
                         of(operands[2])};
  for (Walk* operand : {&arguments.x, &arguments.y, &arguments.z}) {
    if (operand->rank == 1 && operand->sizes[0] == 1) operand->strides[0] = 0;
  }
  return launch("map_elements", arguments, {result.buffer, operands[0].buffer, operands[1].buffer, operands[2].buffer},
                result.view.shape.elements());
}

class Launcher {
 public:
  Launcher(const Program& program, const Step& step, std::span<const BufferId> operands, BufferId result,
           std::vector<Buffer>& buffers)
      : shape_(program.values[step.outputs[0]].shape), operands_(operands), result_(result), buffers_(buffers) {
    for (const ValueId input : step.inputs) shapes_.push_back(program.values[input].shape);
  }

  std::vector<Launch> launches;

  void add(const Map& op) {
    std::vector<Part> parts;
    for (size_t index = 0; index < operands_.size(); ++index) {
      parts.push_back({operands_[index], {shape_, broadcast_strides(shapes_[index], shape_)}});
    }
    launches.push_back(map_launch(op.formula, {result_, View::of(shape_)}, parts, buffers_));
  }

  void add(const Gather& op) { copy({operands_[0], op.view}, View::of(shape_)); }

  void add(const Scatter& op) {
    fill(op.fill);
    copy({operands_[0], View::of(shapes_[0])}, op.view);
  }

  void add(const Concatenation& op) {
    if (op.alignment > 1) fill(0);
    int64_t start = 0;
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Shape& shape = shapes_[index];
      copy({operands_[index], View::of(shape)}, View::of(shape_).sliced(op.axis, start, shape[op.axis]));
      start += op.room_for(shape);
    }
  }

  void add(const Reduce& op) {
    const Function function = op.combine == Combine::sum   ? Function::add
                              : op.combine == Combine::min ? Function::minimum
                                                           : Function::maximum;
    const int64_t results = shape_.elements();
    BufferId source = operands_[0];
    View kept{shape_, shapes_[0].strides()}, covered{reduced(shapes_[0], ~op.axes), shapes_[0].strides()};
    while (source != result_) {
      const int64_t count = covered.shape.elements(), parts = ceil_divide(count, elements_per_thread);
      const BufferId target = parts == 1 ? result_ : add_scratch(buffers_, results * parts);
      const ChannelFormat format = buffers_[source].format;
      const ReduceArguments arguments{static_cast<int>(function), narrow(count),      narrow(parts),
                                      format_of(target),          walk(kept, format), walk(covered, format)};
      launches.push_back(launch("reduce_elements", arguments, {target, source}, results * parts));
      source = target;
      kept = {{results}, {parts}};
      covered = View::of({parts});
    }
  }

  void add(const Resample& op) {
    std::vector<BufferId> bound{result_, operands_[0]};
    for (const Taps* axis : {&op.rows, &op.columns}) {
      std::vector<Tap> taps;
      for (const int64_t index : axis->indices) taps.push_back({narrow(index), axis->weights[taps.size()]});
      bound.push_back(table(std::vector<int>(axis->starts.begin(), axis->starts.end())));
      bound.push_back(table(taps));
    }
    const ResampleArguments arguments{narrow(shapes_[0][1]), narrow(shapes_[0][2]), narrow(shape_[1]),
                                      narrow(shape_[2]),     narrow(shape_[3]),     format_of(operands_[0]),
                                      format_of(result_)};
    launches.push_back(launch("resample_pixels", arguments, bound, shape_.elements()));
  }

  void add(const Random& op) {
    launches.push_back(launch("draw_uniform", RandomArguments{op.seed, format_of(result_)}, {result_, operands_[0]},
                              shape_.elements()));
  }

 private:
  int format_of(BufferId buffer) const { return static_cast<int>(buffers_[buffer].format); }
  void copy(const Part& source, const View& place) {
    launches.push_back(map_launch({}, {result_, place}, {source}, buffers_));
  }
  void fill(float value) { copy({table(std::vector{value}), View::of({})}, View::of(shape_)); }

  template <class T>
  BufferId table(std::vector<T> entries) {
    // Metal has no empty buffers.
    if (entries.empty()) entries.emplace_back();
    const Tensor words = Tensor::empty({std::ssize(entries) * static_cast<int64_t>(sizeof(T) / sizeof(float))});
    std::memcpy(words.data(), entries.data(), words.bytes());
    buffers_.push_back({Buffer::Home::constant, 0, words.format(), words.bytes(), words});
    return buffers_.size() - 1;
  }

  const Shape shape_;
  std::vector<Shape> shapes_;
  std::span<const BufferId> operands_;
  BufferId result_;
  std::vector<Buffer>& buffers_;
};

template <class T>
concept Launchable = requires(Launcher& launcher, const T& op) { launcher.add(op); };

}  // namespace

bool has_kernel(const Op& op) {
  return op.visit([]<class T>(const T&) { return Launchable<T>; });
}

std::vector<Launch> launches_for(const Program& program, const Step& step, std::span<const BufferId> operands,
                                 BufferId result, std::vector<Buffer>& buffers) {
  Launcher launcher(program, step, operands, result, buffers);
  step.op.visit([&]<class T>(const T& op) {
    if constexpr (Launchable<T>) launcher.add(op);
  });
  return std::move(launcher.launches);
}

Launch copy_launch(BufferId source, BufferId result, const std::vector<Buffer>& buffers) {
  const View all = View::of({static_cast<int64_t>(buffers[result].bytes / element_size(buffers[result].format))});
  return map_launch({}, {result, all}, {{source, all}}, buffers);
}

BufferId add_scratch(std::vector<Buffer>& buffers, int64_t elements, ChannelFormat format) {
  buffers.push_back({Buffer::Home::scratch, 0, format, elements * element_size(format)});
  return buffers.size() - 1;
}

}  // namespace mpsnn::mps
