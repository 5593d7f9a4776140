#include "training/recipes.h"

#include <unordered_set>

#include "core/text.h"
#include "graph/resolver.h"
#include "training/optimizer.h"

namespace mpsnn {
namespace {

using Derivative = Filter::Derivative;

std::vector<Parameter> find_trained(const Network& network) {
  std::vector<bool> learns(network.nodes.size()), gets_gradient(network.nodes.size());
  std::unordered_set<const ParameterState*> taken;
  for (size_t index = network.source_count; index < network.nodes.size(); ++index) {
    const Network::Node& node = network.nodes[index];
    learns[index] = (node.trainable && node.filter->trained > 0) ||
                    std::ranges::any_of(node.sources, [&](size_t source) { return learns[source]; });
    // A parameter that one node freezes is frozen in all that share it.
    for (const Parameter& parameter : node.ordered_parameters(node.trainable ? 0 : SIZE_MAX))
      taken.insert(parameter.state());
  }

  for (const size_t loss : network.results) gets_gradient[loss] = true;
  for (size_t index = network.nodes.size(); index-- > network.source_count;) {
    const Network::Node& node = network.nodes[index];
    if (node.stop_gradient || node.filter->derivative == Derivative::zero || !learns[index])
      gets_gradient[index] = false;
    if (!gets_gradient[index]) continue;
    const bool is_loss = node.filter->derivative == Derivative::own && std::ranges::count(network.results, index);
    if (node.filter->derivative != Derivative::defined && !is_loss) {
      fail(network.name_of(index),
           ": has no gradient, so the nodes before it cannot be trained; set stop_gradient on "
           "its result, or freeze them");
    }
    for (const size_t source : std::span(node.sources).first(node.filter->operands)) gets_gradient[source] = true;
  }

  std::vector<Parameter> trained;
  for (size_t index = network.source_count; index < network.nodes.size(); ++index) {
    const Network::Node& node = network.nodes[index];
    for (const Parameter& parameter : node.ordered_parameters(gets_gradient[index] ? node.filter->trained : 0)) {
      if (taken.insert(parameter.state()).second) trained.push_back(parameter);
    }
  }
  if (trained.empty()) fail("there is nothing to train: no gradient reaches a trainable parameter");
  return trained;
}

Value total(Value x) { return reshape(sum(x, all_axes), {}); }

Value total_loss(const Network& network, Resolver& resolver) {
  Value losses;
  for (const size_t index : network.results) {
    const ResolvedNode& node = resolver.node(index);
    const Value loss = total(node.loss ? node.loss : node.result);
    losses = losses ? losses + loss : loss;
  }
  return resolver.builder.stored_as(losses, ChannelFormat::float32);
}

/// Zero if every element of every value is finite, otherwise NaN.
Value finite_check(Values values) {
  if (values.size() == 1) return total(values[0] * 0);
  // A tree of sums is a few steps deep, where a chain would make a GPU take them one by one.
  const Value first = finite_check(values.first(values.size() / 2));
  return first + finite_check(values.subspan(values.size() / 2));
}

/// Replaces each gradient with its parameter's new value. Adds the step size and the moments to `inputs`, and
/// returns the new moments.
std::vector<Value> add_updates(const Optimizer& optimizer, Values weights, std::span<Value> gradients,
                               std::vector<Value>& inputs) {
  Builder& builder = *weights[0].builder;
  const Value step_size = inputs.emplace_back(builder.input({}));
  const size_t count = moment_count(optimizer);
  std::vector<Value> moments;
  for (size_t index = 0; index < weights.size(); ++index) {
    for (size_t slot = 0; slot < count; ++slot)
      moments.push_back(inputs.emplace_back(builder.input(weights[index].shape())));
    gradients[index] = update(optimizer, weights[index], gradients[index], std::span(moments).last(count), step_size);
  }
  return moments;
}

std::vector<Value> step_outputs(Value loss, Value check, Values variables, Values moments) {
  std::vector<Value> outputs{loss, check};
  outputs.insert(outputs.end(), variables.begin(), variables.end());
  outputs.insert(outputs.end(), moments.begin(), moments.end());
  return outputs;
}

}  // namespace

TrainingRecipes::TrainingRecipes(std::shared_ptr<const Network> network, const Optimizer& optimizer,
                                 ChannelFormat format)
    : network_(std::move(network)), optimizer_(optimizer), format_(format), trained_(find_trained(*network_)) {}

Recipe TrainingRecipes::differentiate(std::span<const TensorType> sources, bool updates) const {
  Resolver resolver(*network_, sources, format_, true);
  const Value loss = total_loss(*network_, resolver), loss_scale = resolver.builder.input({});
  std::vector<Value> weights, inputs{loss_scale}, moments;
  for (const Parameter& parameter : trained_) weights.push_back(resolver.parameter(parameter));

  const bool is_scaled = format_ == ChannelFormat::float16;
  std::vector<Value> results = backpropagate(loss, is_scaled ? loss_scale : scalar(loss, 1), weights);
  if (is_scaled)
    std::ranges::transform(results, results.begin(), [&](Value gradient) { return gradient / loss_scale; });
  std::vector<Parameter> variables = trained_;
  for (const auto& [statistic, value] : resolver.updates) {
    variables.push_back(statistic);
    results.push_back(value);
  }
  const Value check = finite_check(results);
  if (updates) moments = add_updates(optimizer_, weights, results, inputs);
  return resolver.finish(step_outputs(loss, check, results, moments), variables, inputs);
}

Recipe TrainingRecipes::apply(std::span<const TensorType> gradients) const {
  if (gradients.size() != trained_.size()) {
    fail("expected a gradient for each of the trainer's ", trained_.size(), " parameters, got ", gradients.size());
  }
  Builder builder;
  std::vector<Value> results, weights, inputs;
  for (const TensorType& gradient : gradients) {
    const Shape wanted = trained_[results.size()].shape();
    if (gradient.shape != wanted)
      fail("gradient ", results.size(), " must have the shape ", wanted, ", got ", gradient.shape);
    results.push_back(builder.input(gradient.shape, gradient.format));
  }
  for (const Parameter& parameter : trained_) weights.push_back(builder.input(parameter.shape()));
  builder.input({});  // The loss scale, which every training program takes.
  const Value check = finite_check(results);
  const std::vector<Value> moments = add_updates(optimizer_, weights, results, inputs);

  Recipe recipe;
  recipe.program = builder.finish(step_outputs(builder.scalar(0), check, results, moments));
  recipe.program.node_names = network_->filter_names;
  recipe.variables = trained_;
  return recipe;
}

Recipe TrainingRecipes::evaluate(std::span<const TensorType> sources) const {
  Resolver resolver(*network_, sources, format_, false);
  const Value loss = total_loss(*network_, resolver);
  return resolver.finish({&loss, 1});
}

}  // namespace mpsnn
