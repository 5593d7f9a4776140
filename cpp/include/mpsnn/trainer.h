#pragma once

#include <limits>
#include <optional>
#include <variant>

#include "mpsnn/graph.h"
#include "mpsnn/load.h"

namespace mpsnn {

enum class Regularization { none, l1, l2 };

/// What every MPS optimizer does to a gradient first, in this order: clip, rescale, regularize.
struct GradientOptions {
  double gradient_clip_min = -std::numeric_limits<double>::infinity();
  double gradient_clip_max = std::numeric_limits<double>::infinity();
  double gradient_rescale = 1;
  Regularization regularization_type = Regularization::none;
  double regularization_scale = 1;
};

struct SGD {
  double learning_rate = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  GradientOptions gradient = {};
};

struct RMSProp {
  double learning_rate = 1e-3;
  double decay = 0.9;
  double epsilon = 1e-8;
  GradientOptions gradient = {};
};

struct Adam {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool amsgrad = false;
  GradientOptions gradient = {};
};

using Optimizer = std::variant<SGD, RMSProp, Adam>;

/// An optimizer as plain data, with its class name under "kind". decode() checks every value.
Attributes encode(const Optimizer& optimizer);
Optimizer decode_optimizer(Attributes data);

/// What a trainer holds besides its nodes and their parameters.
struct TrainerState {
  /// Updates made.
  int64_t steps = 0;
  /// Batches seen, which seeds dropout.
  int64_t batches = 0;
  /// For each of Trainer::parameters(), the optimizer's running averages. Empty before the first update.
  std::vector<std::vector<Tensor>> moments;
  /// In float16 the loss is multiplied by this, so that small gradients survive.
  double loss_scale = 1;
  int64_t steps_at_loss_scale = 0;
};

struct Gradients {
  float loss = 0;
  /// One for each of Trainer::parameters().
  std::vector<Tensor> values;
};

/// Minimizes the sum of some losses. Forward pass, backward pass and update are one compiled plan. A call that
/// throws, NotFinite included, changes no weight, statistic or optimizer state. Calls take turns.
class Trainer {
 public:
  /// A loss is a loss node, or any image, which is summed. `sources` orders the image sources; the labels of the
  /// loss nodes follow them.
  Trainer(const std::vector<ImageNode>& losses, const Optimizer& optimizer, const GraphOptions& options = {},
          const std::vector<ImageNode>& sources = {});
  Trainer(std::shared_ptr<const Network> network, const Optimizer& optimizer, const GraphOptions& options);

  /// Makes one update, and returns the loss before it.
  float step(std::span<const Tensor> sources);
  /// Moves a batch's images to the device, for a later step(). It does not wait for a step on another thread.
  std::vector<Tensor> upload(std::vector<Tensor> sources) const;
  /// The first half of step(). It moves the running statistics, and no weight.
  Gradients gradients(std::span<const Tensor> sources);
  /// The second half of step().
  void apply(std::span<const Tensor> gradients);
  /// The loss without dropout or batch statistics. Changes nothing.
  float evaluate(std::span<const Tensor> sources) const;

  Optimizer optimizer() const;
  double learning_rate() const;
  void set_learning_rate(double learning_rate);

  std::vector<ImageNode> sources() const;
  /// The parameters that it updates.
  const std::vector<Parameter>& parameters() const;
  const GraphOptions& options() const;
  std::string device() const;
  /// What step() runs for sources of these shapes.
  std::vector<StepReport> steps(std::span<const Shape> sources) const;
  /// steps(), with the time that each took in one run. Changes nothing.
  std::vector<StepReport> profile(std::span<const Tensor> sources) const;

  /// Updates made so far.
  int64_t step_count() const;
  TrainerState state() const;
  void restore(TrainerState state);
  const std::shared_ptr<const Network>& network() const;

  /// Writes a checkpoint: the nodes, their parameters, the optimizer and state(). A failure leaves the old file whole.
  void save(const std::string& path) const;
  static Trainer load(const std::string& path, const LoadOptions& options = {});

 private:
  struct Session;
  std::shared_ptr<Session> session_;
};

}  // namespace mpsnn
