#pragma once

#include "graph/network.h"
#include "graph/recipe.h"
#include "mpsnn/trainer.h"

namespace mpsnn {

/// The programs of a trainer. None writes to its inputs: new weights, statistics and moments are outputs, which
/// the trainer keeps only if the step was finite. Moments are listed parameter by parameter.
class TrainingRecipes {
 public:
  TrainingRecipes(std::shared_ptr<const Network> network, const Optimizer& optimizer, ChannelFormat format);

  /// The parameters that gradients reach and that no node freezes.
  const std::vector<Parameter>& trained() const { return trained_; }

  /// Variables: trained(), then running statistics. Extra inputs: loss scale, step size, moments.
  /// Outputs: the loss, a number that is NaN unless all is finite, new variables, new moments.
  Recipe step(std::span<const TensorType> sources) const { return differentiate(sources, true); }
  /// Like step(), with the loss scale as the only extra input, and gradients in place of new weights.
  Recipe gradients(std::span<const TensorType> sources) const { return differentiate(sources, false); }
  /// Like step(), with gradients as sources, no statistics, and a loss of zero.
  Recipe apply(std::span<const TensorType> gradients) const;
  /// Outputs: the loss, outside training mode.
  Recipe evaluate(std::span<const TensorType> sources) const;

 private:
  Recipe differentiate(std::span<const TensorType> sources, bool updates) const;

  std::shared_ptr<const Network> network_;
  Optimizer optimizer_;
  ChannelFormat format_;
  std::vector<Parameter> trained_;
};

}  // namespace mpsnn
