// Fusion takes three decisions in turn: which maps are stored rather than recomputed by their readers, which
// stored maps and reductions share a pass, and which stored operands a pass can recompute from its others.

#include <map>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace mpsnn {
namespace {

/// Each step may need a second instruction to round its result.
constexpr size_t max_steps = Elementwise::max_instructions / 2;
/// Recomputing this many simple steps costs less than a trip to memory.
constexpr size_t max_recomputed_steps = 4;

template <class T>
void insert_sorted(std::vector<T>& set, T item) {
  const auto place = std::ranges::lower_bound(set, item);
  if (place == set.end() || *place != item) set.insert(place, item);
}

/// Maps that are computed together, and the values that they load.
struct Expression {
  std::vector<size_t> steps;
  std::vector<ValueId> leaves;

  bool fits() const { return steps.size() <= max_steps && leaves.size() <= Elementwise::max_operands; }
};

struct Pass {
  Expression expression;
  Shape shape;
  std::optional<Shape> reduced_shape;
  /// The steps whose results it writes. It runs where the first stood.
  std::vector<size_t> roots;
};

class Fuser {
 public:
  Fuser(const Program& program, bool merge)
      : program_(program), merge_(merge), is_stored_(program.values.size(), true), expressions_(program.steps.size()) {}

  Program run() {
    choose_stored();
    form_passes();
    Rewriter rewriter(program_);
    auto pass = passes_.begin();
    for (size_t index = 0; index < program_.steps.size(); ++index) {
      if (!is_fusable(index)) {
        rewriter.copy(program_.steps[index]);
      } else if (pass != passes_.end() && pass->roots[0] == index) {
        if (merge_) recompute_leaves(*pass);
        emit(rewriter, *pass++);
      }
    }
    return rewriter.finish();
  }

 private:
  bool is_map(size_t index) const { return program_.steps[index].op.as<Map>(); }
  bool is_fusable(size_t index) const { return is_map(index) || program_.steps[index].op.as<Reduce>(); }
  ValueId result(size_t index) const { return program_.steps[index].outputs[0]; }
  const Shape& shape(ValueId value) const { return program_.values[value].shape; }
  /// The shape that a step walks over.
  const Shape& domain(size_t index) const {
    return shape(is_map(index) ? result(index) : program_.steps[index].inputs[0]);
  }

  Expression joined(Expression first, const Expression& second) const {
    for (const size_t step : second.steps) insert_sorted(first.steps, step);
    for (const ValueId leaf : second.leaves) insert_sorted(first.leaves, leaf);
    std::erase_if(first.leaves, [&](ValueId leaf) {
      return std::ranges::binary_search(first.steps, static_cast<size_t>(program_.values[leaf].producer));
    });
    return first;
  }

  std::vector<ValueId> large_leaves(const Expression& expression, const Shape& whole) const {
    std::vector<ValueId> leaves = expression.leaves;
    std::erase_if(leaves, [&](ValueId leaf) { return shape(leaf).elements() != whole.elements(); });
    return leaves;
  }

  bool is_cheap(size_t index) const {
    const Expression& expression = expressions_[index];
    const auto simple = [&](size_t step) { return is_simple(program_.steps[step].op.as<Map>()->formula.function); };
    return expression.steps.size() <= max_recomputed_steps && std::ranges::all_of(expression.steps, simple) &&
           large_leaves(expression, domain(index)).size() <= 2;
  }

  Expression expression_of(size_t index) const {
    Expression expression;
    if (is_map(index)) expression.steps = {index};
    for (const ValueId input : program_.steps[index].inputs) {
      expression = joined(std::move(expression),
                          is_stored_[input] ? Expression{{}, {input}} : expressions_[program_.values[input].producer]);
    }
    return expression;
  }

  void choose_stored() {
    // Walking back, find the pass that each map ends up in. One that several need is shared.
    constexpr int64_t unread = -1, shared = -2, needed_in_memory = -3;
    std::vector<int64_t> owner(program_.values.size(), unread);
    for (const ValueId output : program_.outputs) owner[output] = needed_in_memory;
    for (size_t index = program_.steps.size(); index-- > 0;) {
      const int64_t pass =
          is_map(index) && owner[result(index)] >= 0 ? owner[result(index)] : static_cast<int64_t>(index);
      for (const ValueId input : program_.steps[index].inputs) {
        int64_t& own = owner[input];
        if (!merge_ || !is_fusable(index) || shape(input) != domain(index)) own = needed_in_memory;
        if (own != needed_in_memory) own = own == unread || own == pass ? pass : shared;
      }
    }

    for (size_t index = 0; index < program_.steps.size(); ++index) {
      if (!is_fusable(index)) continue;
      expressions_[index] = expression_of(index);
      for (const ValueId input : program_.steps[index].inputs) {
        if (expressions_[index].fits()) break;
        is_stored_[input] = true;
        expressions_[index] = expression_of(index);
      }
      const int64_t own = owner[result(index)];
      if (is_map(index)) is_stored_[result(index)] = own == needed_in_memory || (own == shared && !is_cheap(index));
    }
  }

  void form_passes() {
    std::vector<int64_t> ready_after(program_.values.size()), last_pass(program_.values.size(), -1);
    std::ranges::transform(program_.values, ready_after.begin(), &ValueInfo::producer);
    for (size_t index = 0; index < program_.steps.size(); ++index) {
      if (!is_fusable(index) || !is_stored_[result(index)]) continue;
      const Pass own{expressions_[index],
                     domain(index),
                     is_map(index) ? std::nullopt : std::optional(shape(result(index))),
                     {index}};
      const std::vector<ValueId> large = large_leaves(own.expression, own.shape);
      int64_t host = -1;
      for (const ValueId leaf : large) host = std::max(host, last_pass[leaf]);
      if (!merge_ || host < 0 || !try_join(passes_[host], own, ready_after)) {
        host = std::ssize(passes_);
        passes_.push_back(own);
      }
      ready_after[result(index)] = static_cast<int64_t>(passes_[host].roots[0]);
      for (const ValueId leaf : large) last_pass[leaf] = host;
      if (is_map(index)) last_pass[result(index)] = host;
    }
  }

  /// Moves `guest` up into an earlier pass over the same memory, if all that it needs is ready by then.
  bool try_join(Pass& host, const Pass& guest, const std::vector<int64_t>& ready_after) const {
    if (host.shape != guest.shape || host.roots.size() == Elementwise::max_results) return false;
    if (host.reduced_shape && guest.reduced_shape && host.reduced_shape != guest.reduced_shape) return false;
    const Expression both = joined(host.expression, guest.expression);
    const auto is_ready = [&](ValueId leaf) { return ready_after[leaf] < static_cast<int64_t>(host.roots[0]); };
    if (!both.fits() || !std::ranges::all_of(both.leaves, is_ready)) return false;
    host.expression = both;
    host.roots.push_back(guest.roots[0]);
    if (guest.reduced_shape) host.reduced_shape = guest.reduced_shape;
    return true;
  }

  /// A neuron's gradient reads the neuron's result, which follows from the source that the pass loads anyway.
  void recompute_leaves(Pass& pass) const {
    for (const ValueId leaf : large_leaves(pass.expression, pass.shape)) {
      const int64_t maker = program_.values[leaf].producer;
      if (maker < 0 || !is_map(maker) || shape(leaf) != pass.shape || !is_cheap(maker)) continue;
      const Expression both = joined(pass.expression, expressions_[maker]);
      const size_t loads = large_leaves(pass.expression, pass.shape).size();
      if (both.fits() && large_leaves(both, pass.shape).size() < loads) pass.expression = both;
    }
  }

  void emit(Rewriter& rewriter, const Pass& pass) const {
    Elementwise op{pass.shape, pass.reduced_shape.value_or(pass.shape), {}, {}};
    std::vector<Value> operands;
    std::map<ValueId, int> registers, rounded;
    for (const ValueId leaf : pass.expression.leaves) {
      rounded[leaf] = static_cast<int>(operands.size());
      operands.push_back(rewriter[leaf]);
    }
    const auto append = [&](const Elementwise::Instruction& instruction) {
      op.instructions.push_back(instruction);
      return static_cast<int>(operands.size() + op.instructions.size() - 1);
    };
    // A reader sees a value as it would have been stored.
    const auto read = [&](ValueId value) {
      const ChannelFormat format = program_.values[value].format;
      if (rounded.contains(value)) return rounded[value];
      if (format == ChannelFormat::float32) return registers.at(value);
      return rounded[value] = append({{Function::round_to_format, static_cast<float>(format)}, {registers.at(value)}});
    };

    std::vector<size_t>& nodes = rewriter.builder.nodes = {};
    for (const size_t index : pass.expression.steps) {
      const Step& step = program_.steps[index];
      Elementwise::Instruction instruction{step.op.as<Map>()->formula, {}};
      std::ranges::transform(step.inputs, instruction.registers.begin(), read);
      registers[result(index)] = instruction.formula == Formula{} ? instruction.registers[0] : append(instruction);
      for (const size_t node : step.nodes) insert_sorted(nodes, node);
    }
    std::vector<ChannelFormat> formats;
    for (const size_t index : pass.roots) {
      const Step& step = program_.steps[index];
      const Reduce* reduction = step.op.as<Reduce>();
      op.results.push_back(reduction ? Elementwise::Result{read(step.inputs[0]), reduction->combine}
                                     : Elementwise::Result{registers.at(result(index)), {}});
      formats.push_back(program_.values[result(index)].format);
      for (const size_t node : step.nodes) insert_sorted(nodes, node);
    }
    const std::vector<Value> results = rewriter.builder.add_with_results(std::move(op), operands, formats);
    for (size_t index = 0; index < results.size(); ++index) rewriter.replace(result(pass.roots[index]), results[index]);
  }

  const Program& program_;
  bool merge_;
  std::vector<bool> is_stored_;
  /// For each map or reduction, what computing it from stored values takes.
  std::vector<Expression> expressions_;
  std::vector<Pass> passes_;
};

}  // namespace

Program fuse_elementwise(const Program& program, bool merge) { return Fuser(program, merge).run(); }

}  // namespace mpsnn
