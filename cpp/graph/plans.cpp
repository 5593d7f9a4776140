#include "graph/plans.h"

#include <utility>

#include "core/text.h"
#include "graph/parameter_state.h"
#include "passes/passes.h"

namespace mpsnn {
namespace {

TensorType type_of(const Tensor& tensor) { return {tensor.shape(), tensor.format()}; }
TensorType type_of(const Shape& shape) { return {shape}; }

/// Whether there is nothing to compute. Devices never see an empty array.
bool is_empty(const Program& program) {
  const auto empty = [&](ValueId value) { return program.values[value].shape.elements() == 0; };
  if (std::ranges::all_of(program.outputs, empty)) return true;
  for (const Step& step : program.steps) {
    if (std::ranges::none_of(step.inputs, empty) && std::ranges::none_of(step.outputs, empty)) continue;
    fail(step.nodes.empty() ? "the graph" : (*program.node_names)[step.nodes[0]],
         ": cannot compute a result that is not empty from an empty batch");
  }
  return false;
}

}  // namespace

void Plan::check_labels(std::span<const Tensor> tensors) const {
  for (const LabelCheck& check : recipe->label_checks) check(tensors[check.source]);
}

template <class Source>
std::shared_ptr<const Plan> Plans::find_or_compile(std::span<const Source> sources) const {
  const auto matches = [&](const std::shared_ptr<const Plan>& plan) {
    return std::ranges::equal(plan->sources, sources, {}, {}, [](const Source& source) { return type_of(source); });
  };
  std::shared_ptr<const Plan> plan;
  {
    std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(plans_, matches);
    if (found != plans_.end()) {
      std::rotate(plans_.begin(), found, found + 1);
      plan = plans_.front();
    }
  }
  if (plan && plan->checked_at == commit_count()) return plan;

  // No lock is held here: resolving calls padding policies, which may do anything.
  std::vector<TensorType> types;
  for (const Source& source : sources) types.push_back(type_of(source));
  plan = compile(std::move(types), std::move(plan));

  std::shared_ptr<const Plan> dropped;
  std::lock_guard lock(mutex_);
  auto slot = std::ranges::find_if(plans_, matches);
  if (slot == plans_.end()) slot = plans_.size() < capacity ? plans_.emplace(slot) : slot - 1;
  dropped = std::exchange(*slot, plan);
  std::rotate(plans_.begin(), slot, slot + 1);
  return plan;
}

std::shared_ptr<const Plan> Plans::get(std::span<const Tensor> sources) const { return find_or_compile(sources); }
std::shared_ptr<const Plan> Plans::get(std::span<const Shape> sources) const { return find_or_compile(sources); }

std::shared_ptr<const Plan> Plans::compile(std::vector<TensorType> sources, std::shared_ptr<const Plan> stale) const {
  const auto plan = std::make_shared<Plan>();
  plan->recipe = stale ? stale->recipe : std::make_shared<const Recipe>(resolve_(sources));
  plan->sources = std::move(sources);
  plan->checked_at = commit_count();
  const std::vector<Snapshot> constants = snapshot(plan->recipe->constants);
  for (const Snapshot& constant : constants) plan->versions.push_back(constant.version);
  if (stale && stale->versions == plan->versions) {
    stale->checked_at = plan->checked_at.load();
    return stale;
  }

  Program program = plan->recipe->program;
  for (size_t index = 0; index < constants.size(); ++index) {
    ValueInfo& value = program.values[plan->recipe->constant_values[index]];
    value.constant = constants[index].tensor.on_host();
    value.version = constants[index].version;
  }
  program = simplify(program);
  if (!is_empty(program)) plan->executable = device_->compile(std::move(program));
  return plan;
}

}  // namespace mpsnn
