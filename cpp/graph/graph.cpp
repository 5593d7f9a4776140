#include "mpsnn/graph.h"

#include <deque>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "core/text.h"
#include "graph/plans.h"
#include "graph/resolver.h"

namespace mpsnn {
namespace {

bool overlap(const Tensor& first, const Tensor& second) {
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  return start(first) < start(second) + second.bytes() && start(second) < start(first) + first.bytes();
}

void check_out(const Plan& plan, std::span<const Tensor> out) {
  if (out.size() != plan.output_count()) fail("out must hold ", plan.output_count(), " arrays, got ", out.size());
  for (size_t index = 0; index < out.size(); ++index) {
    const ValueInfo& result = plan.output(index);
    if (out[index].shape() != result.shape || out[index].format() != result.format) {
      fail("out must be ", name(result.format), " with the shape ", result.shape, ", got ", name(out[index].format()),
           " with the shape ", out[index].shape());
    }
    for (const Tensor& earlier : out.first(index)) {
      if (overlap(earlier, out[index])) fail("the arrays in out must not overlap");
    }
  }
}

}  // namespace

Recipe resolve_graph(const Network& network, std::span<const TensorType> sources, const GraphOptions& options) {
  Resolver resolver(network, sources, options.format, options.training);
  std::vector<Value> outputs;
  for (const size_t result : network.results) outputs.push_back(resolver.result(result));
  return resolver.finish(outputs);
}

struct Graph::State {
  State(std::shared_ptr<const Network> nodes, const GraphOptions& chosen)
      : network(std::move(nodes)),
        options(chosen),
        device(make_device(options)),
        plans(device,
              [this](std::span<const TensorType> sources) { return resolve_graph(*network, sources, options); }) {}

  struct Call {
    std::shared_ptr<const Plan> plan;
    std::vector<Tensor> inputs, outputs;
  };

  Call prepare(std::span<const Tensor> sources, std::span<const Tensor> out) {
    Call call{plans.get(sources), {sources.begin(), sources.end()}, {out.begin(), out.end()}};
    call.plan->check_labels(sources);
    if (!out.empty()) check_out(*call.plan, out);
    for (Tensor& source : call.inputs) {
      if (std::ranges::any_of(out, [&](const Tensor& result) { return overlap(source, result); }))
        source = source.clone_within();
    }
    if (call.plan->recipe->uses_counter) call.inputs.push_back(Random::counter(runs++));
    while (call.outputs.size() < call.plan->output_count()) {
      const ValueInfo& result = call.plan->output(call.outputs.size());
      call.outputs.push_back(device->allocate_result(result.shape, result.format, sources));
    }
    return call;
  }

  const std::shared_ptr<const Network> network;
  const GraphOptions options;
  const std::shared_ptr<Device> device;
  Plans plans;
  std::atomic<int64_t> runs = 0;
  std::mutex queue_mutex;
  std::deque<std::shared_future<std::vector<Tensor>>> queue;
};

Graph::Graph(const std::vector<ImageNode>& results, const GraphOptions& options, const std::vector<ImageNode>& sources)
    : Graph(std::make_shared<const Network>(results, sources), options) {}

Graph::Graph(const ImageNode& result, const GraphOptions& options) : Graph(std::vector{result}, options) {}

Graph::Graph(std::shared_ptr<const Network> network, const GraphOptions& options)
    : state_(std::make_shared<State>(std::move(network), options)) {}

std::vector<Tensor> Graph::run(std::span<const Tensor> sources, std::span<const Tensor> out) const {
  State::Call call = state_->prepare(sources, out);
  if (call.plan->executable) call.plan->executable->run(call.inputs, call.outputs);
  return std::move(call.outputs);
}

Tensor Graph::operator()(const Tensor& source) const {
  if (network()->results.size() != 1) fail("the graph has ", network()->results.size(), " results; use run()");
  return run({&source, 1})[0];
}

PendingRun Graph::submit(std::vector<Tensor> sources) const {
  const auto call = std::make_shared<State::Call>(state_->prepare(sources, {}));
  const auto& executable = call->plan->executable;
  return PendingRun([call, finish = executable ? executable->start(call->inputs, call->outputs) : [] {}] {
    finish();
    return call->outputs;
  });
}

std::shared_future<std::vector<Tensor>> Graph::execute_async(std::vector<Tensor> sources, bool copy) const {
  if (copy) std::ranges::transform(sources, sources.begin(), &Tensor::clone_within);
  PendingRun pending = submit(std::move(sources));

  std::lock_guard lock(state_->queue_mutex);
  auto& queue = state_->queue;
  const auto is_done = [](const auto& run) {
    return run.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  while (!queue.empty() && (queue.size() >= max_runs_in_flight || is_done(queue.front()))) {
    queue.front().wait();
    queue.pop_front();
  }
  // The task lets go of its predecessor and its sources as it ends, or each future would keep all the earlier ones.
  auto task = [previous = queue.empty() ? std::nullopt : std::optional(queue.back()),
               pending = std::move(pending)]() mutable {
    if (previous) std::exchange(previous, std::nullopt)->wait();
    return PendingRun(std::move(pending)).wait();
  };
  return queue.emplace_back(std::async(std::launch::async, std::move(task)));
}

std::vector<Shape> Graph::result_shapes(std::span<const Shape> sources) const {
  std::vector<TensorType> types;
  for (const Shape& shape : sources) types.push_back({shape});
  const Program program = resolve_graph(*network(), types, options()).program;
  std::vector<Shape> shapes;
  for (const ValueId output : program.outputs) shapes.push_back(program.values[output].shape);
  return shapes;
}

std::vector<StepReport> Graph::steps(std::span<const Shape> sources) const {
  const auto plan = state_->plans.get(sources);
  return plan->executable ? plan->executable->steps() : std::vector<StepReport>{};
}

std::vector<StepReport> Graph::profile(std::span<const Tensor> sources) const {
  const State::Call call = state_->prepare(sources, {});
  const auto& executable = call.plan->executable;
  return executable ? executable->profile(call.inputs, call.outputs) : std::vector<StepReport>{};
}

std::vector<FilterNode> Graph::nodes() const {
  std::vector<FilterNode> filters;
  for (const Network::Node& node : network()->filters()) filters.emplace_back(node.handle.state());
  return filters;
}

std::vector<ImageNode> Graph::sources() const { return Network::handles(network()->sources()); }
std::vector<ImageNode> Graph::results() const { return network()->result_handles(); }

std::vector<Parameter> Graph::parameters() const {
  std::vector<Parameter> parameters;
  std::unordered_set<const ParameterState*> seen;
  for (const Network::Node& node : network()->filters()) {
    if (node.description.kind == constant_kind && !node.trainable) continue;
    for (const Parameter& parameter : node.ordered_parameters()) {
      if (seen.insert(parameter.state()).second) parameters.push_back(parameter);
    }
  }
  return parameters;
}

ImageNode Graph::operator[](const std::string& label) const {
  const auto has_label = [&](const Network::Node& node) { return node.description.label == label; };
  const auto count = std::ranges::count_if(network()->nodes, has_label);
  if (count != 1) fail("expected one node with the label \"", label, "\", found ", count);
  return std::ranges::find_if(network()->nodes, has_label)->handle;
}

const GraphOptions& Graph::options() const { return state_->options; }
std::string Graph::device() const { return state_->device->name(); }
Graph Graph::copy(const GraphOptions& options) const { return Graph(network()->copy(), options); }
const std::shared_ptr<const Network>& Graph::network() const { return state_->network; }

}  // namespace mpsnn
