#pragma once

#include <atomic>
#include <functional>

#include "devices/probation.h"
#include "graph/recipe.h"

namespace mpsnn {

/// A recipe, compiled with one version of each of its constants.
struct Plan {
  std::vector<TensorType> sources;
  std::shared_ptr<const Recipe> recipe;
  std::vector<uint64_t> versions;
  /// Null for an empty batch, which has nothing to compute.
  std::shared_ptr<const Executable> executable;
  /// The commit_count() at which `versions` were last seen to be current.
  mutable std::atomic<uint64_t> checked_at = 0;

  /// The type of one of the program's outputs.
  const ValueInfo& output(size_t index) const { return recipe->program.values[recipe->program.outputs[index]]; }
  size_t output_count() const { return recipe->program.outputs.size(); }
  /// Throws if a source holds a class index that is out of range.
  void check_labels(std::span<const Tensor> tensors) const;
};

/// The recipe of a Graph.
Recipe resolve_graph(const Network& network, std::span<const TensorType> sources, const GraphOptions& options);

/// Compiles a plan for each new set of source shapes, and keeps those used last. Safe to share between threads.
class Plans {
 public:
  static constexpr size_t capacity = 16;
  using Resolve = std::function<Recipe(std::span<const TensorType>)>;

  /// A device on probation is first checked on a few images, by the recipe of `resolve_trial` if that is given.
  /// Its inputs must be the first of those that `resolve` gives, and the counter.
  Plans(std::shared_ptr<Device> device, Resolve resolve, Resolve resolve_trial = {});

  /// A plan for these sources, with the parameters' current values.
  std::shared_ptr<const Plan> get(std::span<const Tensor> sources) const;
  std::shared_ptr<const Plan> get(std::span<const Shape> sources) const;

 private:
  template <class Source>
  std::shared_ptr<const Plan> find_or_compile(std::span<const Source> sources) const;
  std::shared_ptr<const Plan> compile(std::vector<TensorType> sources, std::shared_ptr<const Plan> stale) const;
  Trial make_trial(const Plan& plan) const;

  std::shared_ptr<Device> device_;
  Resolve resolve_, resolve_trial_;
  std::shared_ptr<Verdict> verdict_ = std::make_shared<Verdict>();
  /// The most recently used comes first.
  mutable std::vector<std::shared_ptr<const Plan>> plans_;
};

}  // namespace mpsnn
