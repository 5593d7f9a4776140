#include <map>

#include "devices/cpu/costs.h"
#include "devices/cpu/tiling.h"

namespace mpsnn::cpu {
namespace {

constexpr size_t max_chain = 4;
/// What writing a float beyond L2 and reading it back costs, once prefetching has hidden what it can.
constexpr double cycles_per_spilled_float = 0.3;
constexpr double cycles_per_band_step = 1500;

struct RowRange {
  int64_t first, count;
};

const Window* window_of(const Step& step) {
  if (const auto* op = step.op.as<Convolution>()) return op->transposed ? nullptr : &op->window;
  const auto* op = step.op.as<Pooling>();
  return op ? &op->window : nullptr;
}

/// Steps each of which is the only reader of the one before.
class Chain {
 public:
  Chain(const Program& program, const Target& target) : program_(program), target_(target) {}

  std::vector<const Step*> steps;

  /// Whether a band of the step's result follows from a band of its operands, which has at least one row.
  bool is_row_local(const Step& step) const {
    if (const Window* window = window_of(step)) {
      const WindowAxis& rows = window->rows;
      // The weights must be fixed, or each band would pack them again. The images must not be.
      const auto is_fixed = [&](ValueId input) { return static_cast<bool>(program_.values[input].constant); };
      const auto* op = step.op.as<Convolution>();
      if (op && (!is_fixed(step.inputs[1]) || (op->has_residual && is_fixed(step.inputs.back())))) return false;
      return !is_fixed(step.inputs[0]) && rows.before < rows.extent() && rows.after() < rows.extent() &&
             shape(step.outputs[0])[0] == 1;
    }
    const auto* fused = step.op.as<Elementwise>();
    const auto is_tall_constant = [&](ValueId input) { return program_.values[input].constant && has_rows(input); };
    return fused && fused->shape.rank() == 4 && fused->shape[0] == 1 && fused->results.size() == 1 &&
           !fused->results[0].combine && std::ranges::none_of(step.inputs, is_tall_constant);
  }

  /// Whether a step can take `value` a band at a time as the next in the chain.
  bool continues(const Step& step, ValueId value) const {
    return is_row_local(step) && (window_of(step) ? step.inputs[0] == value : shape(value) == shape(step.outputs[0]));
  }

  struct Choice {
    double saving = 0;
    int64_t rows = 0;
  };

  /// The band height that saves the most cycles.
  Choice best() const {
    const int64_t height = shape(result())[1];
    double whole = cycles(needs({0, height})) / target_.threads;
    for (size_t index = 0; index + 1 < steps.size(); ++index) {
      const int64_t floats = shape(steps[index]->outputs[0]).elements() / target_.threads;
      if (floats > tile_floats * 3 / 2) whole += static_cast<double>(floats) * cycles_per_spilled_float;
    }
    Choice choice;
    for (int64_t rows = 1; rows <= height / 2; ++rows) {
      const std::vector<RowRange> bands = needs({(height - rows) / 2, rows});
      const auto floats = [&](size_t index) {
        return shape(steps[index]->outputs[0]).with(1, bands[index + 1].count).elements();
      };
      int64_t largest = 0;
      for (size_t index = 0; index + 1 < steps.size(); ++index) largest = std::max(largest, floats(index));
      if (largest > tile_floats * 3 / 2) break;
      // The busiest thread has its share of the rows, and up to a band more if the bands do not divide evenly.
      const int64_t count = ceil_divide(height, rows);
      const double turns = count % target_.threads == 0
                               ? static_cast<double>(count / target_.threads)
                               : std::min<double>(ceil_divide(count, target_.threads),
                                                  static_cast<double>(height) / rows / target_.threads + 0.5);
      const double saving = whole - turns * cycles(bands) * (largest > tile_floats ? 1.03 : 1);
      if (saving > choice.saving) choice = {saving, rows};
    }
    return choice;
  }

  void add_as_tiled(Rewriter& rewriter, int64_t rows) const {
    const int64_t height = shape(result())[1];
    std::vector<ValueId> inputs;
    std::vector<int64_t> first_pixels;
    Tiled::Plan plan{body({0, height}, inputs, first_pixels), {}, {}, {false}, false};
    // Bands that meet the image's edges in the same way share a body.
    std::map<std::vector<int64_t>, size_t> bodies;
    for (int64_t first = 0; first < height; first += rows) {
      const RowRange band{first, std::min(rows, height - first)};
      std::vector<int64_t> key;
      const std::vector<RowRange> bands = needs(band);
      for (size_t index = 0; index < steps.size(); ++index) {
        const Window* window = window_of(*steps[index]);
        key.insert(key.end(), {bands[index].count, bands[index + 1].count,
                               window ? window->rows.position(bands[index + 1].first, 0) - bands[index].first : 0});
      }
      const auto own = body(band, inputs, first_pixels);
      const auto [entry, is_new] = bodies.emplace(key, plan.bodies.size());
      if (is_new) plan.bodies.push_back(own);
      plan.tiles.push_back({entry->second, first_pixels});
    }
    const ValueId output = result();
    add_tiled(rewriter, std::move(plan), steps, inputs, {&output, 1});
  }

 private:
  const Shape& shape(ValueId value) const { return program_.values[value].shape; }
  bool has_rows(ValueId value) const { return shape(value).rank() >= 3 && shape(value)[-3] > 1; }
  ValueId result() const { return steps.back()->outputs[0]; }

  /// The rows that a band of the result needs: of the first step's source, then of each step's result.
  std::vector<RowRange> needs(RowRange band) const {
    std::vector<RowRange> bands(steps.size() + 1, band);
    for (size_t index = steps.size(); index-- > 0;) {
      const RowRange own = bands[index] = bands[index + 1];
      const Window* window = window_of(*steps[index]);
      if (!window) continue;
      const WindowAxis& rows = window->rows;
      const int64_t first = std::max<int64_t>(rows.position(own.first, 0), 0);
      bands[index] = {first,
                      std::min(rows.position(own.first + own.count - 1, 0) + rows.extent(), rows.source) - first};
    }
    return bands;
  }

  double cycles(const std::vector<RowRange>& bands) const {
    double total = 0;
    for (size_t index = 0; index < steps.size(); ++index) {
      const Step& step = *steps[index];
      const Shape result = shape(step.outputs[0]).with(1, bands[index + 1].count);
      total += cycles_per_band_step;
      if (const auto* convolution = step.op.as<Convolution>()) {
        Window window = convolution->window;
        window.rows.result = result[1];
        const Shape& weights = shape(step.inputs[1]);
        total += estimate_cycles(
            Correlation::of(window, 1, convolution->groups, weights[3], weights[0] / convolution->groups),
            *target_.kernels);
      } else {
        total += 3.0 * static_cast<double>(result.elements()) / target_.kernels->lanes;
      }
    }
    return total;
  }

  /// Also lists the values that the body reads, and where in them and in the result the band starts.
  std::shared_ptr<const Program> body(RowRange band, std::vector<ValueId>& inputs,
                                      std::vector<int64_t>& first_pixels) const {
    const std::vector<RowRange> bands = needs(band);
    inputs.clear();
    first_pixels.clear();
    Builder builder;
    Value previous;
    for (size_t index = 0; index < steps.size(); ++index) {
      const Step& step = *steps[index];
      const RowRange source = bands[index], own = bands[index + 1];
      std::vector<Value> operands;
      for (const ValueId input : step.inputs) {
        const ValueInfo& info = program_.values[input];
        if (info.constant || (index > 0 && input == steps[index - 1]->outputs[0])) {
          operands.push_back(info.constant ? builder.constant(info.constant, info.version) : previous);
          continue;
        }
        const RowRange part = operands.empty() ? source : own;
        operands.push_back(builder.input(has_rows(input) ? info.shape.with(-3, part.count) : info.shape, info.format));
        inputs.push_back(input);
        first_pixels.push_back(has_rows(input) ? part.first * info.shape[-2] : 0);
      }

      Op op = step.op;
      const auto cut = [&](WindowAxis& rows) {
        // An average still counts the margins of the whole image.
        rows.counted_before += source.first;
        rows.counted_after += rows.source - source.first - source.count;
        rows.before = source.first - rows.position(own.first, 0);
        rows.source = source.count;
        rows.result = own.count;
      };
      if (auto* convolution = std::get_if<Convolution>(&op.typed)) cut(convolution->window.rows);
      if (auto* pooling = std::get_if<Pooling>(&op.typed)) cut(pooling->window.rows);
      if (auto* fused = std::get_if<Elementwise>(&op.typed)) fused->reduced_shape[1] = fused->shape[1] = own.count;
      previous = add_resized(builder, program_, step, std::move(op), operands)[0];
    }
    first_pixels.push_back(band.first * shape(result())[2]);
    return std::make_shared<const Program>(builder.finish({&previous, 1}));
  }

  const Program& program_;
  const Target& target_;
};

}  // namespace

Program tile_rows(const Program& program, const Target& target) {
  const std::vector<int64_t> readers = sole_readers(program);
  const auto is_large = [&](ValueId value) {
    return program.values[value].shape.elements() > target.threads * tile_floats * 3 / 2;
  };

  // For each step, the chain that starts there and saves the most together with the best of what follows it.
  struct Best {
    double saving = 0;
    size_t length = 1;
    int64_t rows = 0;
  };
  std::vector<Best> best(program.steps.size());
  const auto next = [&](size_t index) { return readers[program.steps[index].outputs[0]]; };
  const auto saving_after = [&](size_t index) { return next(index) < 0 ? 0 : best[next(index)].saving; };
  for (size_t first = program.steps.size(); first-- > 0;) {
    best[first].saving = saving_after(first);
    Chain chain(program, target);
    chain.steps = {&program.steps[first]};
    if (!chain.is_row_local(program.steps[first]) || !is_large(program.steps[first].outputs[0])) continue;
    for (size_t last = first; chain.steps.size() < max_chain && next(last) >= 0; last = next(last)) {
      if (!chain.continues(program.steps[next(last)], program.steps[last].outputs[0])) break;
      chain.steps.push_back(&program.steps[next(last)]);
      const auto [saving, rows] = chain.best();
      if (rows > 0 && saving + saving_after(next(last)) > best[first].saving)
        best[first] = {saving + saving_after(next(last)), chain.steps.size(), rows};
    }
  }

  // A chain runs where its last step stood, by when all that it reads is ready.
  Rewriter rewriter(program);
  std::vector<bool> is_taken(program.steps.size());
  std::map<size_t, std::pair<Chain, int64_t>> ending_at;
  for (size_t index = 0; index < program.steps.size(); ++index) {
    Chain chain(program, target);
    std::vector<size_t> members{index};
    while (members.size() < best[index].length) members.push_back(next(members.back()));
    if (members.size() > 1 && std::ranges::none_of(members, [&](size_t member) { return is_taken[member]; })) {
      for (const size_t member : members) {
        chain.steps.push_back(&program.steps[member]);
        is_taken[member] = true;
      }
      ending_at.emplace(members.back(), std::pair(chain, best[index].rows));
    }
    if (const auto found = ending_at.find(index); found != ending_at.end()) {
      found->second.first.add_as_tiled(rewriter, found->second.second);
    } else if (!is_taken[index]) {
      rewriter.copy(program.steps[index]);
    }
  }
  return rewriter.finish();
}

}  // namespace mpsnn::cpu
