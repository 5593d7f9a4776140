#include <map>

#include "devices/cpu/schedule.h"
#include "devices/cpu/tiling.h"
#include "devices/device.h"

namespace mpsnn::cpu {
namespace {

class TiledOperator final : public Operator {
 public:
  TiledOperator(const Tiled& op, const Job& job)
      : plan_(op.plan), inputs_(job.step.inputs.size()), add_((*job.kernels)[Function::add]) {
    // A thread takes whole tiles if that leaves little idle time. Otherwise all threads share each tile.
    const int64_t count = std::ssize(plan_->tiles);
    is_parallel_ = round_up(count, job.threads) * 8 <= count * 9;
    const Target inner{job.kernels, is_parallel_ ? 1 : job.threads, job.optimize, job.slabs};

    std::vector<int64_t> pitches;
    for (const auto* arguments : {&job.step.inputs, &job.step.outputs}) {
      for (const ValueId argument : *arguments) pitches.push_back(job.memory.locations[argument].pitch);
    }
    for (size_t index = 0; index < job.step.outputs.size(); ++index) {
      if (!plan_->is_summed[index]) continue;
      sums_.push_back({index, job.output(index).shape.elements(), scratch.shared});
      scratch.shared += count * aligned(sums_.back().size);
    }
    int64_t floats = 0;
    for (const auto& body : plan_->bodies) {
      floats = std::max(
          floats, bodies_.emplace_back(plan_->is_batched ? tile_rows(*body, inner) : *body, inner, pitches).floats());
    }
    body_start_ = scratch.shared;
    (is_parallel_ ? scratch.per_thread : scratch.shared) += floats;
    rounds = true;

    // A body leaves out the steps that cost nothing, and its own bands may change the order of the rest.
    std::multimap<std::pair<std::string, std::vector<size_t>>, StepReport> at_full_size;
    for (const Step& step : plan_->whole->steps) {
      const StepReport whole = report(*plan_->whole, step);
      at_full_size.emplace(std::pair(whole.kind, whole.nodes), whole);
    }
    for (const StepReport& own : bodies_[0].reports()) {
      const auto [found, end] = at_full_size.equal_range({own.kind, own.nodes});
      parts.push_back(found == end ? own : at_full_size.extract(found).mapped());
      parts.back().algorithm = own.algorithm;
    }
  }

  void run(const Frame& frame) const override {
    const int64_t count = std::ssize(plan_->tiles);
    if (is_parallel_) {
      frame.for_each(count, [&](int64_t tile, float* memory) { run_tile(frame, tile, memory, frame.threads); });
    } else {
      for (int64_t tile = 0; tile < count; ++tile) run_tile(frame, tile, frame.shared + body_start_, 1);
    }
    for (const Sum& sum : sums_) {
      const Split tasks = Split::among(frame.threads, sum.size, elements_per_task / count);
      frame.for_each(tasks.count, [&](int64_t task, float*) {
        const Rows shares = sum.shares(frame).from(0, tasks.start(task));
        float* const total = frame.output(sum.output).data + tasks.start(task);
        for (int64_t tile = 1; tile < count; ++tile)
          add_({}, tile == 1 ? shares[0] : total, shares[tile], nullptr, total, tasks.size(task));
      });
    }
  }

 private:
  /// Each tile's share is kept apart and added in order, so that every run gives the same bits.
  struct Sum {
    size_t output;
    int64_t size, start;

    Rows shares(const Frame& frame) const { return {frame.shared + start, aligned(size)}; }
  };

  void run_tile(const Frame& frame, int64_t index, float* memory, int side_by_side) const {
    const auto& [body, first_pixels] = plan_->tiles[index];
    float** const arguments = bodies_[body].arguments(memory);
    for (size_t argument = 0; argument < first_pixels.size(); ++argument) {
      arguments[argument] =
          (argument < inputs_ ? frame.input(argument) : frame.output(argument - inputs_))[first_pixels[argument]];
    }
    for (const Sum& sum : sums_) arguments[inputs_ + sum.output] = sum.shares(frame)[index];
    bodies_[body].run(memory, {frame.clock.nanoseconds, frame.clock.share / side_by_side});
  }

  std::shared_ptr<const Tiled::Plan> plan_;
  size_t inputs_;
  Kernels::MapKernel add_;
  bool is_parallel_;
  std::vector<Schedule> bodies_;
  std::vector<Sum> sums_;
  int64_t body_start_;
};

}  // namespace

std::unique_ptr<Operator> make_operator(const Tiled& op, const Job& job) {
  return std::make_unique<TiledOperator>(op, job);
}

void add_tiled(Rewriter& rewriter, Tiled::Plan plan, std::span<const Step* const> steps,
               std::span<const ValueId> inputs, std::span<const ValueId> outputs) {
  Step step{Tiled{std::make_shared<const Tiled::Plan>(std::move(plan))},
            {inputs.begin(), inputs.end()},
            {outputs.begin(), outputs.end()},
            {}};
  for (const Step* part : steps) step.nodes.insert(step.nodes.end(), part->nodes.begin(), part->nodes.end());
  rewriter.copy(step);
}

std::vector<Value> add_resized(Builder& body, const Program& program, const Step& step, Op op, Values operands) {
  std::vector<ChannelFormat> formats;
  for (const ValueId output : step.outputs) formats.push_back(program.values[output].format);
  body.nodes = step.nodes;
  return body.add_with_results(std::move(op), operands, formats);
}

}  // namespace mpsnn::cpu
