#include "passes/memory_plan.h"

#include <map>
#include <set>

#include "core/memory.h"

namespace mpsnn {
namespace {

using Space = Location::Space;

/// Hands out ranges of the arena, taking the smallest gap that fits.
class Arena {
 public:
  int64_t take(int64_t bytes) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap != by_size_.end()) {
      const auto [size, start] = *gap;
      remove(start);
      if (size > bytes) insert(start + bytes, size - bytes);
      return start;
    }
    int64_t start = end;
    if (!by_start_.empty() && by_start_.rbegin()->first + by_start_.rbegin()->second == end)
      remove(start = by_start_.rbegin()->first);
    end = start + bytes;
    // Stops a hopeless plan before its size can overflow.
    if (end > Shape::max_elements) require_memory(static_cast<double>(end));
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += remove(start + bytes);
    const auto after = by_start_.lower_bound(start);
    if (after != by_start_.begin() && std::prev(after)->first + std::prev(after)->second == start) {
      start = std::prev(after)->first;
      bytes += remove(start);
    }
    insert(start, bytes);
  }

  int64_t end = 0;

 private:
  void insert(int64_t start, int64_t bytes) {
    by_start_[start] = bytes;
    by_size_.emplace(bytes, start);
  }
  int64_t remove(int64_t start) {
    const int64_t bytes = by_start_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

class Planner {
 public:
  Planner(const Program& program, const MemoryRules& rules, std::span<const int64_t> pitches)
      : program_(program), rules_(rules), links_(program.values.size()), roots_(program.values.size()) {
    plan_.locations.resize(program.values.size());
    plan_.is_free.resize(program.steps.size());
    plan_.concatenated_into.resize(program.values.size());
    for (ValueId value = 0; value < program.values.size(); ++value) {
      const ValueInfo& info = program.values[value];
      plan_.locations[value] = {info.constant ? Space::constant : Space::arena, info.constant ? value : 0, 0,
                                dense_pitch(value)};
    }
    auto pitch = pitches.begin();
    for (const auto& [space, arguments] :
         {std::pair{Space::input, &program.inputs}, {Space::output, &program.outputs}}) {
      for (size_t index = 0; index < arguments->size(); ++index) {
        const ValueId value = (*arguments)[index];
        plan_.locations[value] = {space, index, 0, pitches.empty() ? dense_pitch(value) : *pitch++};
      }
    }
  }

  MemoryPlan run() {
    link_views();
    resolve_links();
    place_buffers();
    return std::move(plan_);
  }

 private:
  /// A value that lies inside another: all of it, or some of its channels.
  struct Link {
    ValueId parent;
    std::optional<int64_t> first_channel;
  };

  const Shape& shape(ValueId value) const { return program_.values[value].shape; }
  int64_t element_size(ValueId value) const {
    return static_cast<int64_t>(rules_.element_size(program_.values[value].format));
  }
  int64_t dense_pitch(ValueId value) const { return shape(value).rank() > 0 ? shape(value)[-1] : 1; }
  int64_t bytes(ValueId value) const {
    return round_up(shape(value).elements() * element_size(value), rules_.alignment);
  }
  bool is_unplaced(ValueId value) const { return plan_.locations[value].space == Space::arena && !links_[value]; }

  void link_views() {
    std::vector<bool> takes_pitch(program_.values.size(), true);
    for (const Step& step : program_.steps) {
      for (const auto* values : {&step.inputs, &step.outputs}) {
        for (const ValueId value : *values) {
          if (step.op.as<Reshape>() || !rules_.takes_pitch(step, value)) takes_pitch[value] = false;
        }
      }
    }
    const auto same_format = [&](ValueId first, ValueId second) {
      return program_.values[first].format == program_.values[second].format;
    };

    for (size_t index = program_.steps.size(); index-- > 0;) {
      const Step& step = program_.steps[index];
      const ValueId source = step.inputs[0], result = step.outputs[0];
      if (step.op.as<Reshape>()) {
        plan_.is_free[index] = is_unplaced(result) || is_unplaced(source);
        if (is_unplaced(result)) {
          links_[result] = {source, {}};
        } else if (is_unplaced(source)) {
          links_[source] = {result, {}};
        }
      } else if (const auto start = channel_slice_start(program_, step)) {
        plan_.is_free[index] = is_unplaced(result) && takes_pitch[result] && same_format(source, result);
        if (plan_.is_free[index]) links_[result] = {source, start};
      } else if (const auto* joining = step.op.as<Concatenation>();
                 joining && joining->axis == shape(result).rank() - 1) {
        int64_t channel = 0, in_place = 0;
        for (const ValueId part : step.inputs) {
          if (is_unplaced(part) && takes_pitch[part] && same_format(part, result) &&
              std::ranges::count(step.inputs, part) == 1) {
            links_[part] = {result, channel};
            plan_.concatenated_into[part] = result;
            in_place += shape(part)[-1];
          }
          channel += joining->room_for(shape(part));
        }
        plan_.is_free[index] = in_place == channel;
      }
    }
  }

  /// Gives each value its root, and its offset and pitch within that.
  void resolve_links() {
    std::vector<bool> is_resolved(program_.values.size());
    std::vector<ValueId> path;
    for (ValueId first = 0; first < program_.values.size(); ++first) {
      for (path = {first}; !is_resolved[path.back()] && links_[path.back()];)
        path.push_back(links_[path.back()]->parent);
      for (; !path.empty(); path.pop_back()) {
        const ValueId value = path.back();
        if (is_resolved[value]) continue;
        const auto& link = links_[value];
        Location& location = plan_.locations[value];
        roots_[value] = link ? roots_[link->parent] : value;
        if (link) {
          location = plan_.locations[link->parent];
          location.offset += link->first_channel.value_or(0) * element_size(value);
          if (!link->first_channel) location.pitch = dense_pitch(value);
        }
        is_resolved[value] = true;
      }
    }
  }

  /// The input whose buffer a step's first output can take over.
  std::optional<ValueId> reusable(const Step& step, size_t index, const std::vector<size_t>& last_use) const {
    const ValueId result = step.outputs[0];
    const auto fills_root = [&](ValueId value) { return shape(value).elements() == shape(roots_[value]).elements(); };
    for (const ValueId input : step.inputs) {
      const ValueId root = roots_[input];
      const auto is_other_view = [&](ValueId other) { return other != input && roots_[other] == root; };
      if (plan_.locations[root].space == Space::arena && last_use[root] == index && shape(input) == shape(result) &&
          element_size(input) == element_size(result) && fills_root(input) && fills_root(result) &&
          std::ranges::none_of(step.inputs, is_other_view) && rules_.may_overwrite(step, input)) {
        return root;
      }
    }
    return std::nullopt;
  }

  void place_buffers() {
    std::vector<size_t> last_use(program_.values.size());
    for (size_t index = 0; index < program_.steps.size(); ++index) {
      for (const ValueId value : program_.steps[index].inputs) last_use[roots_[value]] = index;
      for (const ValueId value : program_.steps[index].outputs) last_use[roots_[value]] = index;
    }

    Arena arena;
    std::vector<int64_t> starts(program_.values.size(), -1);
    std::vector<bool> is_held(program_.values.size());
    for (size_t index = 0; index < program_.steps.size(); ++index) {
      const Step& step = program_.steps[index];
      for (const ValueId output : step.outputs) {
        const ValueId root = roots_[output];
        if (plan_.locations[root].space != Space::arena || starts[root] >= 0) continue;
        const auto donor = output == step.outputs[0] ? reusable(step, index, last_use) : std::nullopt;
        if (donor) is_held[*donor] = false;
        starts[root] = donor ? starts[*donor] : arena.take(bytes(root));
        is_held[root] = true;
      }
      for (const auto* values : {&step.inputs, &step.outputs}) {
        for (const ValueId value : *values) {
          const ValueId root = roots_[value];
          if (last_use[root] != index || !is_held[root]) continue;
          arena.give_back(starts[root], bytes(root));
          is_held[root] = false;
        }
      }
    }
    for (ValueId value = 0; value < program_.values.size(); ++value)
      plan_.locations[value].offset += std::max<int64_t>(starts[roots_[value]], 0);
    plan_.arena_bytes = arena.end;
  }

  const Program& program_;
  const MemoryRules& rules_;
  MemoryPlan plan_;
  std::vector<std::optional<Link>> links_;
  /// For each value, the outermost value that it lies in.
  std::vector<ValueId> roots_;
};

}  // namespace

std::optional<int64_t> channel_slice_start(const Program& program, const Step& step) {
  const auto* copy = step.op.as<Gather>();
  if (!copy) return std::nullopt;
  const Shape& source = program.values[step.inputs[0]].shape;
  const View& view = copy->view;
  if (source.rank() == 0 || view.shape.rank() != source.rank() || view.offset + view.shape[-1] > source[-1])
    return std::nullopt;
  return view == View::of(source).sliced(source.rank() - 1, view.offset, view.shape[-1]) ? std::optional(view.offset)
                                                                                         : std::nullopt;
}

MemoryPlan plan_memory(const Program& program, const MemoryRules& rules, std::span<const int64_t> pitches) {
  return Planner(program, rules, pitches).run();
}

}  // namespace mpsnn
