// Runs a fused program block by block. A block is a few rows of the last axis, small enough that all of its
// registers stay in L1. Each operand appears as one flat run, so instructions are plain vector loops whatever the
// channel count, and a broadcast operand is spread out once and reused for as long as it stays the same.

#include <cmath>

#include "devices/cpu/loop_nest.h"
#include "devices/cpu/operator.h"

namespace mpsnn::cpu {
namespace {

constexpr int64_t block_floats = 1024;
/// Sums gather in three levels, so that no float32 total takes in more than this many terms.
constexpr int64_t terms_per_level = 64;
constexpr size_t max_registers = Elementwise::max_operands + Elementwise::max_instructions + Elementwise::max_results;

Formula formula_of(Combine combine) {
  return {combine == Combine::sum ? Function::add : combine == Combine::min ? Function::minimum : Function::maximum};
}

float neutral(Combine combine) { return combine == Combine::sum ? 0 : combine == Combine::min ? INFINITY : -INFINITY; }

LoopNest nest_of(const Elementwise& op, const Job& job) {
  std::vector<Shape> strides;
  for (const ValueId input : job.step.inputs) strides.push_back(job.strides(input, op.shape));
  for (const ValueId output : job.step.outputs) strides.push_back(job.strides(output, op.shape));
  strides.push_back(broadcast_strides(op.reduced_shape, op.shape));
  return {op.shape, strides};
}

class ElementwiseOperator final : public Operator {
 public:
  ElementwiseOperator(const Elementwise& op, const Job& job)
      : kernels_(*job.kernels), op_(op), operands_(job.step.inputs.size()), nest_(nest_of(op, job)) {
    rounds = true;
    for (size_t index = 0; index < op_.results.size(); ++index) {
      Elementwise::Result& result = op_.results[index];
      const ChannelFormat format = job.output(index).format;
      if (result.combine) reductions_.push_back(index);
      if (format == ChannelFormat::float32) continue;
      if (result.combine) {
        rounds = false;
      } else {
        op_.instructions.push_back({{Function::round_to_format, static_cast<float>(format)}, {result.source_register}});
        result.source_register = static_cast<int>(operands_ + op_.instructions.size() - 1);
      }
    }
    cut_into_blocks(job.threads);
    assign_slots();
    find_streams(job);
  }

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.count, [&](int64_t task, float* memory) {
      Worker worker(*this, frame, memory);
      const int64_t first = tasks_.start(task), end = tasks_.start(task + 1);
      Shape kept = position_in(kept_grid_, first / parts_.count);
      for (int64_t unit = first, part = first % parts_.count; unit < end; ++unit) {
        reductions_.empty() ? worker.compute(kept) : worker.reduce(kept, part);
        if (++part < parts_.count) continue;
        part = 0;
        advance(kept, kept_grid_);
      }
    });
    if (parts_.count > 1) combine_parts(frame);
  }

 private:
  /// A large array. Only the first instructions would touch it, so each instruction prefetches its `share` of the
  /// block that lies `distance` ahead instead, and memory is busy all the time.
  struct Stream {
    size_t array;
    int64_t distance, share;
  };

  static void advance(Shape& position, const Shape& grid) {
    for (int axis = grid.rank(); axis-- > 0 && ++position[axis] == grid[axis];) position[axis] = 0;
  }

  const Shape& reduced_strides() const { return nest_.strides.back(); }

  /// The grid of blocks splits into the axes that results keep and those that they reduce. A unit of work is one
  /// kept position with one part of the reduced positions.
  void cut_into_blocks(int threads) {
    // One instruction over whole runs keeps nothing in L1, and a bare reduction only its totals.
    const auto is_run = [&](const Shape& strides) {
      return strides[-1] == 1 && (strides[-2] <= nest_.columns() || nest_.columns() >= block_floats);
    };
    const bool streams =
        op_.instructions.size() == 1 && reductions_.empty() && std::ranges::all_of(nest_.strides, is_run);
    const int64_t most = streams ? elements_per_task : op_.instructions.empty() ? 4 * block_floats : block_floats;
    width_ = std::min(nest_.columns(), aligned(Split::at_most(nest_.columns(), most).longest()));
    height_ = std::clamp<int64_t>(most / width_, 1, nest_.rows());
    if (width_ < nest_.columns()) height_ = 1;
    // Whole cache lines in each block keep the next one aligned.
    if (height_ > 16 && height_ < nest_.rows()) height_ -= height_ % 16;
    const Shape grid =
        nest_.shape.with(-2, ceil_divide(nest_.rows(), height_)).with(-1, ceil_divide(nest_.columns(), width_));
    kept_grid_ = reduced_grid_ = grid;
    for (int axis = 0; axis < grid.rank(); ++axis)
      (reduced_strides()[axis] == 0 && !reductions_.empty() ? kept_grid_ : reduced_grid_)[axis] = 1;

    const int64_t kept = kept_grid_.elements(), reduced = reduced_grid_.elements();
    const int64_t least_blocks =
        2 * elements_per_task / (height_ * width_ * std::max<int64_t>(std::ssize(op_.instructions) / 2, 1));
    parts_ = Split::among(kept >= 4 * threads ? 1 : threads, reduced, least_blocks);
    parts_.count = std::max(parts_.count, ceil_divide(reduced, terms_per_level * terms_per_level));
    tasks_ = Split::among(threads, kept * parts_.count, least_blocks / parts_.longest());
    reduced_count_ = op_.reduced_shape.elements();
    if (parts_.count > 1) scratch.shared = std::ssize(reductions_) * parts_.count * aligned(reduced_count_);
  }

  /// Operands keep their slots. An instruction takes over a slot whose register has been read for the last time.
  void assign_slots() {
    const size_t count = operands_ + op_.instructions.size();
    std::vector<size_t> last_read(count);
    for (size_t index = 0; index < op_.instructions.size(); ++index) {
      const auto& [formula, registers] = op_.instructions[index];
      for (const int source : std::span(registers).first(operand_count(formula.function)))
        last_read[source] = operands_ + index;
    }
    written_in_place_.assign(count, -1);
    for (size_t index = 0; index < op_.results.size(); ++index) {
      const auto source = static_cast<size_t>(op_.results[index].source_register);
      last_read[source] = count;
      if (!op_.results[index].combine && source >= operands_ && is_flat(operands_ + index))
        written_in_place_[source] = static_cast<int>(index);
    }

    std::vector<size_t> holders;
    for (size_t target = 0; target < count; ++target) {
      auto slot = std::ranges::find_if(
          holders, [&](size_t holder) { return holder >= operands_ && last_read[holder] <= target; });
      if (slot == holders.end()) slot = holders.emplace(slot);
      *slot = target;
      slots_.push_back(slot - holders.begin());
    }
    first_total_slot_ = std::ssize(holders);
    // The extra line keeps slots from sharing cache sets.
    slot_floats_ = aligned(height_ * width_) + 16;
    scratch.per_thread = (first_total_slot_ + 2 * std::ssize(reductions_)) * slot_floats_;
  }

  void find_streams(const Job& job) {
    const int64_t instructions = std::max<int64_t>(std::ssize(op_.instructions), 1);
    for (size_t array = 0; array + 1 < nest_.strides.size(); ++array) {
      const Shape& strides = nest_.strides[array];
      const int64_t elements = (array < operands_ ? job.input(array) : job.output(array - operands_)).shape.elements();
      const int64_t pitch = height_ == 1 ? width_ : strides[-2];
      // Past twice the width, most of what lies between the rows would be fetched for nothing.
      const bool is_dense = strides[-1] == 1 && pitch >= width_ && pitch <= 2 * width_;
      if (is_dense && elements == op_.shape.elements() && elements > 4 * elements_per_task * job.threads)
        streams_.push_back({array, 2 * height_ * pitch, aligned(ceil_divide(height_ * pitch, instructions))});
    }
    const bool is_one_pass = op_.instructions.size() + reductions_.size() <= 1 &&
                             std::ranges::all_of(streams_, [&](const Stream& stream) { return is_flat(stream.array); });
    if (is_one_pass) streams_.clear();
  }

  /// Whether an array's part of each block is one run.
  bool is_flat(size_t array) const {
    const Shape& strides = nest_.strides[array];
    return strides[-1] == 1 && (height_ == 1 || strides[-2] == width_);
  }

  /// One thread's registers.
  class Worker {
   public:
    Worker(const ElementwiseOperator& self, const Frame& frame, float* memory)
        : self_(self), frame_(frame), slots_{memory, self.slot_floats_} {
      std::fill_n(spread_from_, self.operands_, nullptr);
    }

    /// Runs the program on one block, and stores the results that are not reduced.
    void compute(Shape position) {
      const LoopNest& nest = self_.nest_;
      corner_ = position;
      corner_[-2] *= self_.height_;
      corner_[-1] *= self_.width_;
      rows_ = std::min(self_.height_, nest.rows() - corner_[-2]);
      columns_ = std::min(self_.width_, nest.columns() - corner_[-1]);
      for (size_t operand = 0; operand < self_.operands_; ++operand) load(operand);

      const float* ahead[Elementwise::max_operands + Elementwise::max_results];
      std::ranges::transform(self_.streams_, ahead, [&](const Stream& stream) {
        const size_t array = stream.array, operands = self_.operands_;
        return view((array < operands ? frame_.input(array) : frame_.output(array - operands)).data, array).data +
               stream.distance;
      });

      size_t target = self_.operands_;
      for (const auto& [formula, sources] : self_.op_.instructions) {
        for (size_t stream = 0; stream < self_.streams_.size(); ++stream) {
          const float*& next = ahead[stream];
          for (const float* const end = next + self_.streams_[stream].share; next < end; next += 16)
            __builtin_prefetch(next, 0, 2);
        }
        const int result = self_.written_in_place_[target];
        float* const place = result < 0 ? slots_[self_.slots_[target]] : result_view(result).data;
        self_.kernels_[formula.function](formula, registers_[sources[0]], registers_[sources[1]],
                                         registers_[sources[2]], place, rows_ * columns_);
        registers_[target++] = place;
      }
      for (size_t index = 0; index < self_.op_.results.size(); ++index) {
        const auto& [source, combine] = self_.op_.results[index];
        if (combine || self_.written_in_place_[source] == static_cast<int>(index)) continue;
        self_.kernels_.copy({registers_[source], columns_, 1}, result_view(index), rows_, columns_);
      }
    }

    void reduce(const Shape& kept, int64_t part) {
      const int64_t count = self_.parts_.size(part);
      Shape reduced = position_in(self_.reduced_grid_, self_.parts_.start(part));
      // One block whose rows are each reduced needs no totals.
      const bool is_whole = count == 1 && self_.reduced_strides()[-2] != 0;
      int64_t rows = 0, columns = 0;
      for (int64_t done = 0; done < count; ++done, advance(reduced, self_.reduced_grid_)) {
        Shape position = kept;
        for (int axis = 0; axis < position.rank(); ++axis) position[axis] += reduced[axis];
        compute(position);
        rows = std::max(rows, rows_);
        columns = std::max(columns, columns_);
        for (size_t index = 0; index < self_.reductions_.size() && !is_whole; ++index) {
          const auto& [source, combine] = self_.op_.results[self_.reductions_[index]];
          float *const recent = total(index, 0), *const earlier = total(index, 1);
          gather_into(recent, registers_[source], rows_ * columns_, *combine, done % terms_per_level == 0);
          if (count > terms_per_level && ((done + 1) % terms_per_level == 0 || done + 1 == count)) {
            gather_into(earlier, recent, self_.height_ * self_.width_, *combine, done < terms_per_level);
          }
        }
      }
      for (size_t index = 0; index < self_.reductions_.size(); ++index) {
        float* const result =
            self_.parts_.count > 1 ? self_.partial(frame_, index, part) : frame_.output(self_.reductions_[index]).data;
        const auto& [source, combine] = self_.op_.results[self_.reductions_[index]];
        fold(is_whole ? registers_[source] : total(index, count > terms_per_level), rows, columns, *combine,
             result + dot(corner_, self_.reduced_strides()));
      }
    }

   private:
    float* total(size_t reduction, int level) const {
      return slots_[self_.first_total_slot_ + 2 * static_cast<int64_t>(reduction) + level];
    }

    Strided view(float* data, size_t array) const {
      const Shape& strides = self_.nest_.strides[array];
      return {data + dot(corner_, strides), strides[-2], strides[-1]};
    }
    Strided result_view(size_t index) const { return view(frame_.output(index).data, self_.operands_ + index); }

    void load(size_t operand) {
      const Strided source = view(frame_.input(operand).data, operand);
      if (self_.is_flat(operand)) {
        registers_[operand] = source.data;
        return;
      }
      registers_[operand] = slots_[self_.slots_[operand]];
      if (spread_from_[operand] == source.data && spread_count_[operand] >= rows_ * columns_) return;
      const bool is_scalar = source.row_step == 0 && source.column_step == 0;
      self_.kernels_.copy(source, {registers_[operand], columns_, 1}, is_scalar ? 1 : rows_,
                          is_scalar ? rows_ * columns_ : columns_);
      spread_from_[operand] = source.data;
      spread_count_[operand] = rows_ * columns_;
    }

    void gather_into(float* totals, float* values, int64_t count, Combine combine, bool is_first) const {
      const Formula formula = is_first ? Formula{} : formula_of(combine);
      self_.kernels_[formula.function](formula, values, totals, nullptr, totals, count);
      if (is_first) std::fill(totals + count, totals + self_.height_ * self_.width_, neutral(combine));
    }

    /// Reduces a block of totals along whichever of its two axes are reduced.
    void fold(float* totals, int64_t rows, int64_t columns, Combine combine, float* result) const {
      const Kernels& kernels = self_.kernels_;
      const Shape& strides = self_.reduced_strides();
      const Formula formula = formula_of(combine);
      for (; strides[-2] == 0 && rows > 1; rows -= rows / 2) {
        kernels[formula.function](formula, totals, totals + (rows - rows / 2) * columns, nullptr, totals,
                                  rows / 2 * columns);
      }
      if (strides[-1] == 0) return kernels.reduce_rows(combine, {totals, columns}, rows, columns, result);
      kernels.copy({totals, columns, 1}, {result, strides[-2], 1}, rows, columns);
    }

    const ElementwiseOperator& self_;
    const Frame& frame_;
    Rows slots_;
    Shape corner_;
    int64_t rows_ = 0, columns_ = 0;
    float* registers_[max_registers];
    /// What each operand's slot was last spread from.
    const float* spread_from_[Elementwise::max_operands];
    int64_t spread_count_[Elementwise::max_operands];
  };

  float* partial(const Frame& frame, size_t reduction, int64_t part) const {
    return frame.shared + (static_cast<int64_t>(reduction) * parts_.count + part) * aligned(reduced_count_);
  }

  void combine_parts(const Frame& frame) const {
    for (size_t index = 0; index < reductions_.size(); ++index) {
      const Formula formula = formula_of(*op_.results[reductions_[index]].combine);
      for (int64_t left = parts_.count; left > 1; left -= left / 2) {
        for (int64_t part = 0; part < left / 2; ++part) {
          float* const own = partial(frame, index, part);
          kernels_[formula.function](formula, own, partial(frame, index, left - 1 - part), nullptr,
                                     left == 2 ? frame.output(reductions_[index]).data : own, reduced_count_);
        }
      }
    }
  }

  const Kernels& kernels_;
  Elementwise op_;
  size_t operands_;
  /// Its arrays are the operands, the results, and last the shape that is reduced to.
  LoopNest nest_;
  /// The results that are reductions.
  std::vector<size_t> reductions_;
  int64_t height_, width_, reduced_count_;
  Shape kept_grid_, reduced_grid_;
  Split parts_, tasks_;
  /// For each register: its slot, and the result that it is written straight into, or -1.
  std::vector<int64_t> slots_;
  std::vector<int> written_in_place_;
  int64_t first_total_slot_, slot_floats_;
  std::vector<Stream> streams_;
};

}  // namespace

std::unique_ptr<Operator> make_operator(const Elementwise& op, const Job& job) {
  return std::make_unique<ElementwiseOperator>(op, job);
}

}  // namespace mpsnn::cpu
