#include "graph/plans.h"

#include <utility>

#include "core/brief_lock.h"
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
    fail(subject_of(program, step), ": cannot compute a result that is not empty from an empty batch");
  }
  return false;
}

Program with_constants(const Recipe& recipe, std::span<const Snapshot> constants) {
  Program program = recipe.program;
  for (size_t index = 0; index < constants.size(); ++index) {
    ValueInfo& value = program.values[recipe.constant_values[index]];
    value.constant = constants[index].tensor.on_host();
    value.version = constants[index].version;
  }
  return simplify(program);
}

/// The types of the first few images of a batch. Fewer would make batch statistics too sensitive to rounding.
std::vector<TensorType> first_images(std::vector<TensorType> sources) {
  constexpr int64_t count = 4;
  if (sources.empty() || sources[0].shape.rank() % 2 != 0 || sources[0].shape.rank() == 0) return sources;
  const int64_t batch = sources[0].shape[0];
  for (TensorType& source : sources) {
    if (source.shape.rank() > 0 && source.shape[0] == batch) source.shape[0] = std::min(batch, count);
  }
  return sources;
}

}  // namespace

Plans::Plans(std::shared_ptr<Device> device, Resolve resolve, Resolve resolve_trial)
    : device_(std::move(device)), resolve_(std::move(resolve)), resolve_trial_(std::move(resolve_trial)) {}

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
    const auto lock = brief_lock();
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
  const auto lock = brief_lock();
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

  Program program = with_constants(*plan->recipe, constants);
  if (is_empty(program)) return plan;
  auto* probation = dynamic_cast<Probation*>(device_.get());
  plan->executable = probation && probation->verifies() && !verdict_->is_in
                         ? probation->compile(std::move(program), make_trial(*plan))
                         : device_->compile(std::move(program));
  return plan;
}

Trial Plans::make_trial(const Plan& plan) const {
  const auto recipe_for = [&](const std::vector<TensorType>& sources) {
    return resolve_trial_ ? resolve_trial_(sources) : sources == plan.sources ? *plan.recipe : resolve_(sources);
  };
  Recipe recipe;
  try {
    recipe = recipe_for(first_images(plan.sources));
  } catch (const Error&) {
    // Some graphs take only one batch size.
    recipe = recipe_for(plan.sources);
  }
  return {with_constants(recipe, snapshot(recipe.constants)), recipe.uses_counter, verdict_};
}

}  // namespace mpsnn
