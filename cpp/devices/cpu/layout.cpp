#include "devices/cpu/loop_nest.h"
#include "devices/cpu/operator.h"

namespace mpsnn::cpu {
namespace {

/// A copy between two strided views, in blocks of its last two axes.
class Copy {
 public:
  Copy(const Kernels& kernels, const Shape& shape, const Shape& from, const Shape& to)
      : kernels_(&kernels), nest_(shape, {from, to}) {
    // A transposition wants the axis that is contiguous in the source next to the one that is in the result.
    const int rank = nest_.shape.rank();
    for (int axis = 0; axis < rank - 2; ++axis) {
      if (nest_.strides[0][axis] == 1 && nest_.strides[0][-1] != 1) nest_.swap_axes(axis, rank - 2);
    }
    if (rank > 2 && std::min(nest_.rows(), nest_.columns()) < 8 && nest_.strides[0][-1] != 1 &&
        nest_.rows() * nest_.columns() <= 96) {
      list_inner_elements();
      return;
    }
    const bool transposes = nest_.strides[0][-2] == 1 && nest_.strides[0][-1] > 1;
    width_ = std::min(nest_.columns(),
                      transposes ? std::max<int64_t>(64, elements_per_task / round_up(nest_.rows(), 16)) / 16 * 16
                                 : elements_per_task);
    height_ = std::min(nest_.rows(), round_up(ceil_divide(elements_per_task, width_), transposes ? 16 : 1));
    grid_ = nest_.shape.with(-2, ceil_divide(nest_.rows(), height_)).with(-1, ceil_divide(nest_.columns(), width_));
  }

  void operator()(const Workers& workers, float* source, float* result) const {
    const Split tasks =
        Split::among(workers.threads, grid_.elements(),
                     2 * elements_per_task / std::max<int64_t>(height_ * width_, std::ssize(elements_)));
    workers.for_each(tasks.count, [&](int64_t task, float*) {
      const Shape &from = nest_.strides[0], &to = nest_.strides[1];
      for (int64_t block = tasks.start(task), end = tasks.start(task + 1); block < end; ++block) {
        Shape corner = position_in(grid_, block);
        corner[-2] *= height_;
        corner[-1] *= width_;
        if (!elements_.empty()) {
          const float* const first = source + dot(corner, from);
          float* const second = result + dot(corner, to);
          for (const auto& [read, written] : elements_) second[written] = first[read];
          continue;
        }
        kernels_->copy({source + dot(corner, from), from[-2], from[-1]}, {result + dot(corner, to), to[-2], to[-1]},
                       std::min(height_, nest_.rows() - corner[-2]), std::min(width_, nest_.columns() - corner[-1]));
      }
    });
  }

 private:
  /// Short runs, as when a few channels are interleaved, go element by element through a list of a block's offsets.
  void list_inner_elements() {
    constexpr int64_t most = 2048;
    grid_ = nest_.shape;
    Shape block = Shape::filled(grid_.rank(), 1);
    for (int axis = grid_.rank(); axis-- > 0 && block.elements() * grid_[axis] <= most;)
      std::swap(block[axis], grid_[axis]);
    for (int64_t index = 0; index < block.elements(); ++index) {
      const Shape position = position_in(block, index);
      elements_.emplace_back(dot(position, nest_.strides[0]), dot(position, nest_.strides[1]));
    }
  }

  const Kernels* kernels_;
  LoopNest nest_;
  int64_t height_ = 1, width_ = 1;
  Shape grid_;
  std::vector<std::pair<int64_t, int64_t>> elements_;
};

Copy make_fill(const Job& job, const Shape& shape, const Shape& strides) {
  return {*job.kernels, shape, Shape::filled(shape.rank(), 0), strides};
}

/// Copies do not round, so they leave nothing to round if no format changes.
std::unique_ptr<Operator> marked(std::unique_ptr<Operator> op, const Job& job) {
  op->rounds = std::ranges::all_of(
      job.step.inputs, [&](ValueId input) { return job.program.values[input].format == job.output().format; });
  return op;
}

/// Channels go a block of pixels at a time, so that each line of the result is fetched once.
std::unique_ptr<Operator> make_channel_concatenation(const Concatenation& op, const Job& job) {
  struct Part {
    /// None for a gap.
    std::optional<size_t> input;
    int64_t start, size;
  };
  std::vector<Part> parts;
  int64_t start = 0;
  for (size_t index = 0; index < job.step.inputs.size(); ++index) {
    const int64_t size = job.input(index).shape[-1], room = op.room_for(job.input(index).shape);
    if (job.memory.concatenated_into[job.step.inputs[index]] != job.step.outputs[0])
      parts.push_back({index, start, size});
    if (room > size) parts.push_back({{}, start + size, room - size});
    start += room;
  }
  const Split blocks = Split::at_most(job.output().shape.elements() / start, elements_per_task / 2 / start);
  const Split tasks = Split::among(job.threads, blocks.count, 4);
  return as_operator([=, kernels = job.kernels](const Frame& frame) {
    frame.for_each(tasks.count, [&](int64_t task, float*) {
      float zero = 0;
      for (int64_t block = tasks.start(task); block < tasks.start(task + 1); ++block) {
        for (const Part& part : parts) {
          const Rows from = part.input ? frame.input(*part.input).from(blocks.start(block)) : Rows{&zero, 0};
          const Rows to = frame.output().from(blocks.start(block), part.start);
          kernels->copy({from.data, from.pitch, part.input.has_value()}, {to.data, to.pitch, 1}, blocks.size(block),
                        part.size);
        }
      }
    });
  });
}

}  // namespace

std::unique_ptr<Operator> make_operator(const Gather& op, const Job& job) {
  const View& view = op.view;
  const Copy copy(*job.kernels, view.shape, view.strides, job.strides(job.step.outputs[0], view.shape));
  return marked(as_operator([=, offset = view.offset](const Frame& frame) {
                  copy(frame, frame.input().data + offset, frame.output().data);
                }),
                job);
}

std::unique_ptr<Operator> make_operator(const Reshape& op, const Job& job) {
  const Copy copy(*job.kernels, {op.shape.elements()}, {1}, {1});
  return marked(as_operator([=](const Frame& frame) { copy(frame, frame.input().data, frame.output().data); }), job);
}

std::unique_ptr<Operator> make_operator(const Scatter& op, const Job& job) {
  const Copy fill = make_fill(job, op.shape, op.shape.strides());
  const Copy copy(*job.kernels, op.view.shape, job.strides(job.step.inputs[0], op.view.shape), op.view.strides);
  return as_operator([=](const Frame& frame) {
    float value = op.fill;
    fill(frame, &value, frame.output().data);
    copy(frame, frame.input().data, frame.output().data + op.view.offset);
  });
}

std::unique_ptr<Operator> make_operator(const Concatenation& op, const Job& job) {
  if (op.axis + 1 == job.output().shape.rank() && job.output().shape.elements() > 64 * op.room_for(job.output().shape))
    return marked(make_channel_concatenation(op, job), job);
  struct Part {
    Copy copy;
    /// None for a gap.
    std::optional<size_t> input;
    int64_t offset;
  };
  std::vector<Part> parts;
  const Shape strides = job.strides(job.step.outputs[0], job.output().shape);
  int64_t start = 0;
  for (size_t index = 0; index < job.step.inputs.size(); ++index) {
    const ValueId input = job.step.inputs[index];
    const Shape& shape = job.input(index).shape;
    const int64_t size = shape[op.axis], room = op.room_for(shape), step = strides[op.axis];
    if (job.memory.concatenated_into[input] != job.step.outputs[0]) {
      parts.push_back({{*job.kernels, shape, job.strides(input, shape), strides}, index, start * step});
    }
    if (room > size)
      parts.push_back({make_fill(job, shape.with(op.axis, room - size), strides), {}, (start + size) * step});
    start += room;
  }
  const auto run = [parts = std::move(parts)](const Frame& frame) {
    float zero = 0;
    for (const Part& part : parts)
      part.copy(frame, part.input ? frame.input(*part.input).data : &zero, frame.output().data + part.offset);
  };
  return marked(as_operator(run), job);
}

}  // namespace mpsnn::cpu
