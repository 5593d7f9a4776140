#include "mpsnn/trainer.h"

#include <cmath>
#include <mutex>

#include "core/text.h"
#include "graph/plans.h"
#include "training/optimizer.h"
#include "training/recipes.h"

namespace mpsnn {
namespace {

constexpr double first_loss_scale = 1024, last_loss_scale = 65536;
constexpr int64_t steps_between_raises = 2000;

float read_scalar(const Tensor& tensor) { return tensor.on_host().floats()[0]; }

/// Two buffers that take turns holding a value: a step reads one and writes the other.
class Turns {
 public:
  Tensor next(Device& device, const Shape& shape, const Tensor& current) {
    // Whatever else holds a buffer, such as a graph or a user's array, keeps its contents.
    Tensor& spare = buffers_[buffers_[0].data() == current.data()];
    if (spare.memory().use_count() != 1) spare = device.allocate_state(shape);
    std::atomic_thread_fence(std::memory_order_acquire);
    return spare;
  }

 private:
  std::array<Tensor, 2> buffers_;
};

}  // namespace

struct Trainer::Session {
  Session(std::shared_ptr<const Network> nodes, const Optimizer& chosen, const GraphOptions& graph_options)
      : network(std::move(nodes)),
        options(graph_options),
        optimizer(decode_optimizer(encode(chosen))),
        device(make_device(options)),
        recipes(network, optimizer, options.format),
        // Devices are compared by their gradients: Adam takes a whole step along one that is only rounding error.
        step_plans(device, std::bind_front(&TrainingRecipes::step, &recipes),
                   std::bind_front(&TrainingRecipes::gradients, &recipes)),
        gradient_plans(device, std::bind_front(&TrainingRecipes::gradients, &recipes)),
        apply_plans(device, std::bind_front(&TrainingRecipes::apply, &recipes)),
        evaluate_plans(device, std::bind_front(&TrainingRecipes::evaluate, &recipes)) {
    if (options.format == ChannelFormat::float16) state.loss_scale = first_loss_scale;
  }

  struct Call {
    std::vector<Tensor> inputs, outputs;
    std::span<const Tensor> new_variables(const Plan& plan) const {
      return std::span(outputs).subspan(2, plan.recipe->variables.size());
    }
  };

  /// Lays out the arguments of a training program, in the order that recipes.h gives.
  Call prepare(const Plan& plan, std::span<const Tensor> sources, bool updates) {
    plan.check_labels(sources);
    const std::vector<Parameter>& variables = plan.recipe->variables;
    Call call{{sources.begin(), sources.end()}, {Tensor::empty({}), Tensor::empty({})}};
    const auto add_state = [&](const Tensor& current, const Parameter& owner, size_t slot) {
      call.inputs.push_back(current);
      const bool is_gradient = !updates && call.outputs.size() - 2 < recipes.trained().size();
      call.outputs.push_back(is_gradient ? device->allocate_result(current.shape(), current.format(), sources)
                                         : turns[{owner.state(), slot}].next(*device, current.shape(), current));
    };
    const std::vector<Snapshot> values = snapshot(variables);
    for (size_t index = 0; index < values.size(); ++index) add_state(values[index].tensor, variables[index], 0);
    call.inputs.push_back(Tensor::filled({}, static_cast<float>(state.loss_scale)));
    if (updates) {
      call.inputs.push_back(Tensor::filled({}, step_size(optimizer, state.steps)));
      for (size_t index = 0; index < recipes.trained().size(); ++index) {
        for (size_t slot = 0; slot < moment_count(optimizer); ++slot) {
          add_state(
              state.moments.empty() ? Tensor::filled(values[index].tensor.shape(), 0) : state.moments[index][slot],
              variables[index], slot + 1);
        }
      }
    }
    if (plan.recipe->uses_counter) call.inputs.push_back(Random::counter(state.batches));
    return call;
  }

  /// Runs a training program, and returns nothing if float16 overflowed and the loss scale has been lowered.
  std::optional<Call> run(const Plan& plan, std::span<const Tensor> sources, bool updates, bool is_scaled,
                          float& loss) {
    Call call = prepare(plan, sources, updates);
    plan.executable->run(call.inputs, call.outputs);
    loss = read_scalar(call.outputs[0]);
    if (!std::isfinite(loss)) throw NotFinite(text("the loss is ", loss, "; nothing was changed"));
    if (read_scalar(call.outputs[1]) == 0) return call;
    if (!is_scaled || state.loss_scale <= 1)
      throw NotFinite("a gradient or a statistic is not finite; nothing was changed");
    state.loss_scale /= 2;
    state.steps_at_loss_scale = 0;
    return std::nullopt;
  }

  void commit_update(const Plan& plan, const Call& call) {
    std::vector<std::vector<Tensor>> moments(recipes.trained().size());
    auto next = call.outputs.begin() + 2 + std::ssize(plan.recipe->variables);
    for (std::vector<Tensor>& own : moments) {
      while (own.size() < moment_count(optimizer)) own.push_back(*next++);
    }
    commit(plan.recipe->variables, call.new_variables(plan));
    state.moments = std::move(moments);
    ++state.steps;
    if (options.format == ChannelFormat::float16 && ++state.steps_at_loss_scale == steps_between_raises) {
      state.loss_scale = std::min(state.loss_scale * 2, last_loss_scale);
      state.steps_at_loss_scale = 0;
    }
  }

  const std::shared_ptr<const Network> network;
  const GraphOptions options;
  Optimizer optimizer;
  const std::shared_ptr<Device> device;
  const TrainingRecipes recipes;
  Plans step_plans, gradient_plans, apply_plans, evaluate_plans;

  /// Guards the optimizer and all that follows.
  std::mutex mutex;
  TrainerState state;
  std::map<std::pair<const ParameterState*, size_t>, Turns> turns;
};

Trainer::Trainer(const std::vector<ImageNode>& losses, const Optimizer& optimizer, const GraphOptions& options,
                 const std::vector<ImageNode>& sources)
    : Trainer(std::make_shared<const Network>(losses, sources), optimizer, options) {}

Trainer::Trainer(std::shared_ptr<const Network> network, const Optimizer& optimizer, const GraphOptions& options)
    : session_(std::make_shared<Session>(std::move(network), optimizer, options)) {}

float Trainer::step(std::span<const Tensor> sources) {
  const auto plan = session_->step_plans.get(sources);
  std::lock_guard lock(session_->mutex);
  float loss = 0;
  if (const auto call = session_->run(*plan, sources, true, true, loss)) session_->commit_update(*plan, *call);
  ++session_->state.batches;
  return loss;
}

std::vector<Tensor> Trainer::upload(std::vector<Tensor> sources) const {
  // Labels stay, since each step checks them on the host.
  for (size_t index = 0; index < std::min(sources.size(), network()->source_count); ++index) {
    if (network()->nodes[index].declared.layout != Layout::labels)
      sources[index] = session_->device->upload(sources[index]);
  }
  return sources;
}

Gradients Trainer::gradients(std::span<const Tensor> sources) {
  const auto plan = session_->gradient_plans.get(sources);
  std::lock_guard lock(session_->mutex);
  float loss = 0;
  // The caller needs gradients, so an overflow is tried again at the lower scale.
  std::optional<Session::Call> call;
  while (!call) call = session_->run(*plan, sources, false, true, loss);
  const size_t count = parameters().size();
  const auto values = call->new_variables(*plan);
  commit(std::span(plan->recipe->variables).subspan(count), values.subspan(count));
  ++session_->state.batches;
  return {loss, {values.begin(), values.begin() + static_cast<ptrdiff_t>(count)}};
}

void Trainer::apply(std::span<const Tensor> gradients) {
  const auto plan = session_->apply_plans.get(gradients);
  std::lock_guard lock(session_->mutex);
  float loss = 0;
  session_->commit_update(*plan, *session_->run(*plan, gradients, true, false, loss));
}

float Trainer::evaluate(std::span<const Tensor> sources) const {
  const auto plan = session_->evaluate_plans.get(sources);
  plan->check_labels(sources);
  const Tensor loss = Tensor::empty({});
  plan->executable->run(sources, {&loss, 1});
  return read_scalar(loss);
}

Optimizer Trainer::optimizer() const {
  std::lock_guard lock(session_->mutex);
  return session_->optimizer;
}

double Trainer::learning_rate() const {
  return std::visit([](const auto& typed) { return typed.learning_rate; }, optimizer());
}

void Trainer::set_learning_rate(double learning_rate) {
  std::lock_guard lock(session_->mutex);
  Attributes data = encode(session_->optimizer);
  data["learning_rate"] = learning_rate;
  session_->optimizer = decode_optimizer(std::move(data));
}

std::vector<ImageNode> Trainer::sources() const { return Network::handles(network()->sources()); }
const std::vector<Parameter>& Trainer::parameters() const { return session_->recipes.trained(); }
const GraphOptions& Trainer::options() const { return session_->options; }
std::string Trainer::device() const { return session_->device->name(); }
const std::shared_ptr<const Network>& Trainer::network() const { return session_->network; }

std::vector<StepReport> Trainer::steps(std::span<const Shape> sources) const {
  return session_->step_plans.get(sources)->executable->steps();
}

std::vector<StepReport> Trainer::profile(std::span<const Tensor> sources) const {
  const auto plan = session_->step_plans.get(sources);
  std::lock_guard lock(session_->mutex);
  const Session::Call call = session_->prepare(*plan, sources, true);
  return plan->executable->profile(call.inputs, call.outputs);
}

int64_t Trainer::step_count() const {
  std::lock_guard lock(session_->mutex);
  return session_->state.steps;
}

TrainerState Trainer::state() const {
  std::lock_guard lock(session_->mutex);
  TrainerState state = session_->state;
  for (std::vector<Tensor>& moments : state.moments) std::ranges::transform(moments, moments.begin(), &Tensor::on_host);
  return state;
}

void Trainer::restore(TrainerState state) {
  const size_t count = moment_count(optimizer());
  if (state.steps < 0 || state.batches < 0 || state.steps > Shape::max_elements ||
      state.batches > Shape::max_elements || !(state.loss_scale >= 1 && state.loss_scale <= last_loss_scale) ||
      state.steps_at_loss_scale < 0 || state.steps_at_loss_scale >= steps_between_raises) {
    fail("the trainer's counts or its loss scale are out of range");
  }
  if (!state.moments.empty() && state.moments.size() != parameters().size()) {
    fail("expected moments for ", parameters().size(), " parameters, got ", state.moments.size());
  }
  for (size_t index = 0; index < state.moments.size(); ++index) {
    const Shape shape = parameters()[index].shape();
    const auto fits = [&](const Tensor& moment) {
      return moment.shape() == shape && moment.format() == ChannelFormat::float32;
    };
    if (state.moments[index].size() != count || !std::ranges::all_of(state.moments[index], fits)) {
      fail("parameter ", index, " needs ", count, " float32 moments of the shape ", shape);
    }
    std::ranges::transform(state.moments[index], state.moments[index].begin(), &Tensor::clone);
  }
  std::lock_guard lock(session_->mutex);
  session_->state = std::move(state);
}

}  // namespace mpsnn
