#include "devices/cuda/loop.h"

#include <bit>

namespace mpsnn::cuda {
namespace {

/// What kernels/loop.cuh computes. In the statements, operand i is `r<i>`.
struct Loop {
  struct Total {
    Combine combine;
    std::string term;
  };

  Shape shape, reduced_shape;
  std::vector<Access> operands;
  /// Those that are written for every element, then those that are written once the totals are known.
  std::vector<Access> results;
  std::string statements = {};
  /// An expression for each result of the first kind.
  std::vector<std::string> mapped = {};
  std::vector<Total> totals = {};
  /// An expression for each result of the second kind, over `total(i)` and the operands that the reduction leaves
  /// fixed.
  std::vector<std::string> finished = {};
};

class Generator {
 public:
  explicit Generator(const Loop& loop) : loop_(loop), accesses_(loop.operands) {
    accesses_.insert(accesses_.end(), loop.results.begin(), loop.results.end());
    merge_axes();
    choose_width();
    choose_threads();
  }

  void add_to(Schedule& schedule) const {
    std::vector<Array> reads, writes;
    for (size_t index = 0; index < accesses_.size(); ++index) {
      if (!accesses_[index].number) (index < loop_.operands.size() ? reads : writes).push_back(accesses_[index].array);
    }
    const int64_t kept_blocks = ceil_divide(count(false), kept_threads_);
    if (is_split_reduction()) {
      const int64_t partials = splits_ * std::ssize(loop_.totals) * count(false) * total_width();
      writes.push_back(schedule.allocate({partials}, ChannelFormat::float32));
      writes.push_back(schedule.allocate({kept_blocks}, ChannelFormat::float32));
    }
    NamedArrays extents{{"", Array{}.reshaped(loop_.shape)}};
    for (const Access& access : accesses_) extents.emplace_back("", access.array);

    Source source = source_for(extents);
    source.constant("width", width_).constant("vector_is_kept", vector_is_kept());
    source.constant("kept_count", count(false)).constant("loop_count", count(true));
    source.constant("kept_threads", kept_threads_).constant("loop_threads", loop_threads_);
    source.constant("unroll", unroll_).constant("rounds", rounds_).constant("splits", splits_);
    source.constant("reductions", std::ssize(loop_.totals));
    write_body(source);
    schedule.add(source.include("loop.cuh"), {kept_blocks * splits_, kept_threads_ * loop_threads_}, reads, writes);
  }

 private:
  struct Axis {
    int64_t size;
    bool is_looped;
    /// For each access.
    std::vector<int64_t> strides;
  };

  bool reduces() const { return !loop_.totals.empty(); }
  bool is_split_reduction() const { return reduces() && splits_ > 1; }
  bool vector_is_kept() const { return !axes_.back().is_looped; }
  int64_t total_width() const { return vector_is_kept() ? width_ : 1; }

  int64_t count(bool is_looped) const {
    int64_t product = 1;
    for (const Axis& axis : axes_) product *= axis.is_looped == is_looped ? axis.size : 1;
    return product;
  }
  bool is_fixed(size_t access) const {
    return std::ranges::none_of(axes_, [&](const Axis& axis) { return axis.is_looped && axis.strides[access] != 0; });
  }
  bool is_vector(size_t access) const { return width_ > 1 && axes_.back().strides[access] == width_; }

  void merge_axes() {
    for (int index = 0; index < loop_.shape.rank(); ++index) {
      Axis axis{loop_.shape[index], loop_.reduced_shape[index] != loop_.shape[index], {}};
      if (axis.size == 1) continue;
      for (const Access& access : accesses_) axis.strides.push_back(access.strides[index]);
      const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * axis.size; };
      if (!axes_.empty() && axes_.back().is_looped == axis.is_looped &&
          std::ranges::equal(axes_.back().strides, axis.strides, continues)) {
        axis.size *= axes_.back().size;
        axes_.pop_back();
      }
      axes_.push_back(std::move(axis));
    }
    if (axes_.empty()) axes_.push_back({1, false, std::vector<int64_t>(accesses_.size())});
    if (reduces()) return;
    follow_result();
    for (Axis& axis : axes_) axis.is_looped = true;
    constexpr int64_t most_channels = 8192;
    axes_.back().is_looped = axes_.size() == 1 || axes_.back().size > most_channels;
  }

  /// In a transposition, neighbouring threads read neighbouring elements, and each writes a run along the result.
  void follow_result() {
    constexpr int64_t run = 16;
    const auto is_contiguous = [](const Axis& axis) { return axis.strides.back() == 1; };
    const auto along = std::ranges::find_if(axes_, is_contiguous);
    if (is_contiguous(axes_.back()) || along == axes_.end() || along->size % run != 0) return;
    const Axis inner{run, false, along->strides};
    along->size /= run;
    for (int64_t& stride : along->strides) stride *= run;
    axes_.push_back(inner);
  }

  void choose_width() {
    Axis& last = axes_.back();
    const auto allows = [&](size_t index) {
      const Access& access = accesses_[index];
      if (last.strides[index] != 1) return true;
      const auto keeps_alignment = [&](const Axis& axis) {
        return &axis == &last || axis.strides[index] % width_ == 0;
      };
      return access.array.is_aligned(width_) && access.offset % width_ == 0 &&
             std::ranges::all_of(axes_, keeps_alignment);
    };
    const auto is_narrow = [](const Access& access) { return element_size(access.array.format) < sizeof(float); };
    width_ = std::ranges::any_of(accesses_, is_narrow) ? 8 : 4;
    while (last.size % width_ != 0) width_ /= 2;
    for (size_t index = 0; index < accesses_.size(); ++index) {
      while (!allows(index)) width_ /= 2;
    }
    last.size /= width_;
    for (int64_t& stride : last.strides) stride *= width_;
  }

  void choose_threads() {
    const int64_t kept = count(false), looped = count(true), processors = gpu().multiprocessors;
    const int64_t threads = 256;
    if (vector_is_kept()) {
      // Narrow blocks leave the last block of a reduction less to combine.
      const int64_t widest = std::max<int64_t>(reduces() ? 64 / width_ : 64, threads / looped);
      kept_threads_ = ceil_divide(kept, ceil_divide(kept, widest));
      loop_threads_ = std::min(looped, threads / kept_threads_);
    } else {
      loop_threads_ = std::min<int64_t>(std::bit_ceil<uint64_t>(looped), threads);
      kept_threads_ = std::min(kept, threads / loop_threads_);
    }
    const int64_t kept_blocks = ceil_divide(kept, kept_threads_), steps = ceil_divide(looped, loop_threads_);
    int64_t streams = 0;
    for (size_t index = 0; index < loop_.operands.size(); ++index) streams += !is_fixed(index);
    // A reduction has few blocks, so each of its threads keeps more loads under way.
    unroll_ = std::min<int64_t>(
        std::clamp<int64_t>((reduces() ? 12 : 8) / std::max<int64_t>(streams, 1), 1, reduces() ? 8 : 4), steps);
    if (reduces()) {
      constexpr int64_t steps_of_one_block = 16, blocks_per_processor = 2;
      const int64_t room = std::max<int64_t>(blocks_per_processor * processors / kept_blocks, 1);
      splits_ = steps <= steps_of_one_block ? 1 : std::min(room, ceil_divide(steps, unroll_));
      rounds_ = ceil_divide(steps, unroll_ * splits_);
    } else {
      while (unroll_ > 1 && kept_blocks * steps / unroll_ < 4 * processors) unroll_ /= 2;
      splits_ = ceil_divide(steps, unroll_);
    }
  }

  /// An expression over `kept` and `looped` for the offset of an access's first lane.
  std::string offset(size_t access) const {
    std::string sum = text("Index(", accesses_[access].offset, ')');
    int64_t inner[2] = {count(false), count(true)};
    for (const Axis& axis : axes_) {
      const bool is_outermost = inner[axis.is_looped] == count(axis.is_looped);
      inner[axis.is_looped] /= axis.size;
      if (axis.strides[access] == 0) continue;
      sum += text(" + Index(", axis.is_looped ? "looped" : "kept", " / Count(", inner[axis.is_looped], ')',
                  is_outermost ? "" : text(" % Count(", axis.size, ')'), ") * ", axis.strides[access]);
    }
    return sum;
  }
  int64_t lane_stride(size_t access) const { return axes_.back().strides[access] / width_; }

  void write_loads(Source& source, bool fixed) const {
    std::string members, loads;
    for (size_t index = 0; index < loop_.operands.size(); ++index) {
      if (accesses_[index].number || is_fixed(index) != fixed) continue;
      if (is_vector(index)) {
        members += text("Packed<", literal(accesses_[index].array.format), ", width> v", index, "; ");
        loads += text("x.v", index, " = a", index, ".load<width>(", offset(index), ");\n");
      } else {
        members += text("Floats<width> v", index, "; ");
        loads += text("UNROLLED for (int lane = 0; lane < width; ++lane) x.v", index, "[lane] = a", index, '[',
                      offset(index), " + lane * Index(", lane_stride(index), ")];\n");
      }
    }
    const char* type = fixed ? "Fixed" : "Loaded";
    source.line("struct ", type, " { ", members, "};");
    source.line(type, fixed ? " load_fixed(Count kept)" : " load(Count kept, Count looped)", " const {");
    source.line(type, " x;\n", loads, "return x; }");
  }

  void write_registers(Source& source, bool only_fixed) const {
    for (size_t index = 0; index < loop_.operands.size(); ++index) {
      if (only_fixed && !is_fixed(index)) continue;
      const auto number = accesses_[index].number;
      source.line("const float r", index, " = ",
                  number ? literal(*number) : text(is_fixed(index) ? "fixed" : "loaded", ".v", index, "[lane]"), ';');
    }
  }

  /// Computes results lane by lane, and stores them.
  void write_lanes(Source& source, size_t first, const std::vector<std::string>& expressions, int64_t lanes,
                   const std::string& statements, bool only_fixed) const {
    source.line("Floats<", lanes, "> y[", expressions.size() + 1, "];");
    source.line("UNROLLED for (int lane = 0; lane < ", lanes, "; ++lane) {");
    write_registers(source, only_fixed);
    source.line(statements);
    for (size_t index = 0; index < expressions.size(); ++index) {
      source.line("y[", index, "][lane] = ", expressions[index], ';');
    }
    source.line('}');
    for (size_t index = 0, access = first; index < expressions.size(); ++index, ++access) {
      if (lanes == 1 || is_vector(access)) {
        source.line('a', access, ".store(", offset(access), ", y[", index, "]);");
      } else {
        source.line("UNROLLED for (int lane = 0; lane < width; ++lane) a", access, ".store<1>(", offset(access),
                    " + lane * Index(", lane_stride(access), "), {y[", index, "][lane]});");
      }
    }
  }

  void write_body(Source& source) const {
    source.line("struct Body {");
    std::string resolved, combinations, neutrals, accumulations;
    for (size_t index = 0; index < accesses_.size(); ++index) {
      if (accesses_[index].number) continue;
      source.line("Image<", literal(accesses_[index].array.format), ", Index, 1> a", index, ';');
      resolved += text('a', index, ".resolved(), ");
    }
    source.line("Image<ChannelFormat::float32, Index, 1> partials, arrivals;");
    source.line("Body resolved() const { return {", resolved, "partials, arrivals}; }");
    write_loads(source, true);
    write_loads(source, false);

    for (size_t index = 0; index < loop_.totals.size(); ++index) {
      const auto& [combine, term] = loop_.totals[index];
      const bool is_sum = combine == Combine::sum, is_min = combine == Combine::min;
      const Formula formula{is_sum ? Function::add : is_min ? Function::minimum : Function::maximum};
      combinations += text("which == ", index, " ? ", literal(formula), "(x, y) : ");
      neutrals += text("which == ", index, " ? ", is_sum ? "0.0f" : is_min ? "infinity()" : "-infinity()", " : ");
      accumulations += text("total(", index, ") = combine(", index, ", total(", index, "), ", term, ");\n");
    }
    source.line("static float combine(int which, float x, float y) { return ", combinations, "0.0f; }");
    source.line("static float neutral(int which) { return ", neutrals, "0.0f; }");
    source.line("#define total(which) totals[which][vector_is_kept ? lane : 0]");
    source.line("__forceinline__ void compute(const Fixed& fixed, const Loaded& loaded, Count kept, Count looped, ",
                "Floats<", total_width(), ">* totals) const {");
    write_lanes(source, loop_.operands.size(), loop_.mapped, width_, loop_.statements + accumulations, false);
    source.line("}\nvoid finish(Count kept, Floats<", total_width(), ">* totals) const {");
    source.line("const Fixed fixed = load_fixed(kept);");
    write_lanes(source, loop_.operands.size() + loop_.mapped.size(), loop_.finished, total_width(), "", true);
    source.line("}\n};");
  }

  const Loop& loop_;
  std::vector<Access> accesses_;
  /// The last one counts vectors.
  std::vector<Axis> axes_;
  int64_t width_ = 1, kept_threads_ = 1, loop_threads_ = 1, unroll_ = 1, rounds_ = 1, splits_ = 1;
};

}  // namespace

Access Access::of(const Array& array, const Shape& shape) {
  Access access{array, Shape::filled(shape.rank(), 0)};
  const Shape strides = array.strides();
  for (int axis = -array.shape.rank(); axis < 0; ++axis)
    access.strides[axis] = array.shape[axis] == 1 ? 0 : strides[axis];
  return access;
}

std::string statements_of(const Elementwise& op, size_t operands) {
  std::string statements;
  size_t next = operands;
  for (const auto& [formula, registers] : op.instructions) {
    std::vector<std::string> arguments;
    for (const int index : std::span(registers).first(operand_count(formula.function))) {
      arguments.push_back(text('r', index));
    }
    statements += text("const float r", next++, " = ", literal(formula), '(', join(arguments), ");\n");
  }
  return statements;
}

void add_elementwise(Schedule& schedule, const Elementwise& op, const std::vector<Access>& operands,
                     const std::vector<Access>& results) {
  Loop loop{op.shape, op.reduced_shape, operands, {}, statements_of(op, operands.size())};
  for (size_t index = 0; index < results.size(); ++index) {
    const auto& [source_register, combine] = op.results[index];
    if (combine) {
      loop.finished.push_back(text("total(", loop.totals.size(), ')'));
      loop.totals.push_back({*combine, text('r', source_register)});
      loop.results.push_back(results[index]);
    } else {
      loop.results.insert(loop.results.begin() + std::ssize(loop.mapped), results[index]);
      loop.mapped.push_back(text('r', source_register));
    }
  }
  Generator(loop).add_to(schedule);
}

void add_copy(Schedule& schedule, const Shape& shape, const Access& from, const Access& to) {
  add_elementwise(schedule, {shape, shape, {}, {{0, {}}}}, {from}, {to});
}

void add_copy(Schedule& schedule, const Array& from, const Array& to) {
  add_copy(schedule, to.shape, Access::of(from, to.shape), Access::of(to, to.shape));
}

void add_sum(Schedule& schedule, const Array& from, const Array& to) {
  add_elementwise(schedule, {from.shape, to.shape, {}, {{0, Combine::sum}}}, {Access::of(from, from.shape)},
                  {Access::of(to, from.shape)});
}

void add_moments(Schedule& schedule, const Array& source, const Array& mean, const Array& variance) {
  // Sums are taken about the mean of three samples, so that a large mean does not cancel the variance away.
  const Shape& shape = source.shape;
  Loop loop{shape, mean.shape, {Access::of(source, shape)}, {Access::of(mean, shape), Access::of(variance, shape)}};
  for (const double fraction : {0.17, 0.53, 0.89}) {
    const auto row = static_cast<int64_t>(fraction * static_cast<double>(shape[1]));
    loop.operands.push_back({source, source.strides().with(1, 0), row * source.pitch});
  }
  const std::string centre = "fmaf((r2 - r1) + (r3 - r1), 1 / 3.0f, r1)";
  const std::string count = literal(static_cast<float>(shape[1])), shift = text("(total(0) / ", count, ')');
  loop.statements = text("const float offset = r0 - ", centre, ";\n");
  loop.totals = {{Combine::sum, "offset"}, {Combine::sum, "offset * offset"}};
  loop.finished = {text(centre, " + ", shift),
                   text(literal(Formula{Function::relu}), "(total(1) / ", count, " - ", shift, " * ", shift, ')')};
  Generator(loop).add_to(schedule);
}

void add_random(Schedule& schedule, const Random& op, const Array& counter, const Array& result) {
  const Shape shape{op.shape.elements()};
  Loop loop{shape, shape, {{counter, {0}, 0}, {counter, {0}, 1}}, {Access::of(result.reshaped(shape), shape)}};
  loop.mapped = {
      text("uniform(mix(mix(", op.seed, "ull, uint64_t(r0)), uint64_t(r1)), uint64_t(looped) * width + lane)")};
  Generator(loop).add_to(schedule);
}

}  // namespace mpsnn::cuda
