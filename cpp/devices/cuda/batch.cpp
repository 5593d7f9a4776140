#include "devices/cuda/batch.h"

#include <cstring>
#include <numeric>

#include "devices/cuda/loop.h"
#include "passes/rewriter.h"

namespace mpsnn::cuda {
namespace {

constexpr int64_t threads = 256, unroll = 8;

/// As kernels/batch.cuh declares it.
struct Part {
  uint64_t addresses[Elementwise::max_operands + Elementwise::max_results];
  int64_t elements, kind, first_block, blocks;
};

bool is_batchable(const Program& program, const Step& step) {
  const auto* op = step.op.as<Elementwise>();
  if (!op) return false;
  const auto is_flat = [&](ValueId value) {
    const ValueInfo& info = program.values[value];
    const int64_t elements = info.shape.elements();
    return info.format == ChannelFormat::float32 && (elements == 1 || elements == op->shape.elements());
  };
  const auto is_map_or_sum = [&](const Elementwise::Result& result) {
    return !result.combine || (result.combine == Combine::sum && op->reduced_shape.elements() == 1);
  };
  return std::ranges::all_of(step.inputs, is_flat) && std::ranges::all_of(step.outputs, is_flat) &&
         std::ranges::all_of(op->results, is_map_or_sum);
}

/// The members of the struct `Kind` that computes a step.
std::string body_of(const Batch::Member& member) {
  const auto& [op, operands, results] = member;
  Source body;
  unsigned scalars = 0, sums = 0;
  body.line("static void compute(const float* x, float* y) {");
  for (size_t index = 0; index < operands.size(); ++index) {
    scalars |= unsigned{operands[index].shape.elements() == 1} << index;
    body.line("const float r", index, " = x[", index, "];");
  }
  body.line(statements_of(*op, operands.size()));
  for (size_t index = 0; index < results.size(); ++index) {
    sums |= unsigned{op->results[index].combine.has_value()} << index;
    body.line("y[", index, "] = r", op->results[index].source_register, ';');
  }
  body.line("}\nstatic constexpr int operands = ", operands.size(), ", results = ", results.size(), ';');
  return body.line("static constexpr unsigned scalars = ", scalars, ", sums = ", sums, ';').str();
}

template <class T>
Array table_of(Schedule& schedule, const std::vector<T>& entries) {
  const Tensor table = Tensor::empty({std::ssize(entries), sizeof(T)}, ChannelFormat::unorm8);
  std::memcpy(table.data(), entries.data(), table.bytes());
  return schedule.constant(table, next_version());
}

}  // namespace

size_t postpone_batchable_steps(Program& program) {
  const size_t count = program.steps.size();
  std::vector<bool> is_postponed(count), is_awaited(program.values.size());
  for (size_t index = count; index-- > 0;) {
    const Step& step = program.steps[index];
    is_postponed[index] = (is_batchable(program, step) || step.op.as<Reshape>()) &&
                          std::ranges::none_of(step.outputs, [&](ValueId value) { return is_awaited[value]; });
    if (is_postponed[index]) continue;
    for (const ValueId input : step.inputs) is_awaited[input] = true;
  }
  // Steps of one wave need nothing of each other. Reshapes, which mostly cost nothing, get the odd waves.
  std::vector<size_t> waves(count), order(count);
  for (size_t index = 0; index < count; ++index) {
    if (!is_postponed[index]) continue;
    const Step& step = program.steps[index];
    size_t last = 0;
    for (const ValueId input : step.inputs) {
      if (const int64_t producer = program.values[input].producer; producer >= 0)
        last = std::max(last, waves[producer]);
    }
    waves[index] = step.op.as<Reshape>() ? last | 1 : (last | 1) + 1;
  }
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return waves[index]; });
  Rewriter rewriter(program);
  for (const size_t index : order) rewriter.copy(program.steps[index]);
  program = rewriter.finish();
  return std::ranges::count(is_postponed, false);
}

bool Batch::can_take(const Member& member) const {
  return std::ranges::none_of(members_, [&](const Member& other) {
    return overlap(member.operands, other.results) || overlap(member.results, other.results) ||
           overlap(member.results, other.operands);
  });
}

void Batch::add_to(Schedule& schedule) const {
  std::vector<std::string> kinds;
  std::vector<Part> parts;
  std::vector<int32_t> part_of_block;
  std::vector<Array> reads, writes;
  for (const Member& member : members_) {
    const std::string body = body_of(member);
    if (std::ranges::count(kinds, body) == 0) kinds.push_back(body);
    const int64_t elements = member.op->shape.elements();
    Part part{{},
              elements,
              std::ranges::find(kinds, body) - kinds.begin(),
              std::ssize(part_of_block),
              ceil_divide(elements, threads * unroll)};
    std::ranges::transform(member.results, std::ranges::transform(member.operands, part.addresses, &Array::address).out,
                           &Array::address);
    part_of_block.insert(part_of_block.end(), part.blocks, static_cast<int32_t>(parts.size()));
    parts.push_back(part);
    reads.insert(reads.end(), member.operands.begin(), member.operands.end());
    writes.insert(writes.end(), member.results.begin(), member.results.end());
  }
  const int64_t blocks = std::ssize(part_of_block);
  const Array partials = schedule.allocate({Elementwise::max_results, blocks}, ChannelFormat::float32),
              arrivals = schedule.allocate({std::ssize(parts)}, ChannelFormat::float32);
  reads.insert(reads.begin(), {table_of(schedule, parts), table_of(schedule, part_of_block), partials, arrivals});
  writes.insert(writes.end(), {partials, arrivals});

  Source source;
  source.constant("threads", threads).constant("unroll", unroll).constant("kinds", std::ssize(kinds));
  source.constant("most_arrays", std::ssize(parts[0].addresses)).line("template <int> struct Kind;");
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    source.line("template <> struct Kind<", kind, "> {\n", kinds[kind], "};");
  }
  schedule.add(source.include("batch.cuh"), {blocks, threads}, reads, writes);
}

}  // namespace mpsnn::cuda
