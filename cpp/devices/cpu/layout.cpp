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
    const bool transposes = nest_.strides[0][-2] == 1 && nest_.strides[0][-1] > 1;
    width_ = std::min(nest_.columns(),
                      transposes ? std::max<int64_t>(64, elements_per_task / round_up(nest_.rows(), 16)) / 16 * 16
                                 : elements_per_task);
    height_ = std::min(nest_.rows(), round_up(ceil_divide(elements_per_task, width_), transposes ? 16 : 1));
    grid_ = nest_.shape.with(-2, ceil_divide(nest_.rows(), height_)).with(-1, ceil_divide(nest_.columns(), width_));
  }

  void operator()(const Workers& workers, float* source, float* result) const {
    const Split tasks = Split::among(workers.threads, grid_.elements(), 2 * elements_per_task / (height_ * width_));
    workers.for_each(tasks.count, [&](int64_t task, float*) {
      const Shape &from = nest_.strides[0], &to = nest_.strides[1];
      for (int64_t block = tasks.start(task), end = tasks.start(task + 1); block < end; ++block) {
        Shape corner = position_in(grid_, block);
        corner[-2] *= height_;
        corner[-1] *= width_;
        kernels_->copy({source + dot(corner, from), from[-2], from[-1]}, {result + dot(corner, to), to[-2], to[-1]},
                       std::min(height_, nest_.rows() - corner[-2]), std::min(width_, nest_.columns() - corner[-1]));
      }
    });
  }

 private:
  const Kernels* kernels_;
  LoopNest nest_;
  int64_t height_, width_;
  Shape grid_;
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
