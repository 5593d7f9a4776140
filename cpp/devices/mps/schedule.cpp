#include "devices/mps/schedule.h"

#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "core/text.h"
#include "devices/device.h"

namespace mpsnn::mps {
namespace {

/// A step, and when it runs: each round has its kernels first, then one graph for each batch size.
struct Task {
  const Step* step;
  std::optional<NodeKind> kind;
  int64_t round;
  /// Zero for a kernel.
  int64_t batch;

  auto stage() const { return std::pair(round, batch); }
};

/// A gradient node does not read the forward result.
bool is_read(const Step& step, size_t operand) { return operand != 1 || !step.op.as<Gradient>(); }

std::vector<const Step*> needed_steps(const Program& program) {
  std::vector<bool> is_needed(program.values.size());
  for (const ValueId output : program.outputs) is_needed[output] = true;
  std::vector<const Step*> steps;
  for (const Step& step : std::views::reverse(program.steps)) {
    if (!is_needed[step.outputs[0]]) continue;
    for (size_t operand = 0; operand < step.inputs.size(); ++operand) {
      if (is_read(step, operand)) is_needed[step.inputs[operand]] = true;
    }
    steps.push_back(&step);
  }
  std::ranges::reverse(steps);
  return steps;
}

/// Runs each step as early as it can. The gradient of most losses then precedes the forward pass, since it depends
/// only on the labels, and one graph holds both passes.
std::vector<Task> order_tasks(const Program& program) {
  std::vector<bool> is_image = source_images(program);
  // The first round in which a node can read a value, and in which a kernel or a data source can.
  std::vector<int64_t> as_image(program.values.size()), as_buffer(program.values.size());
  std::vector<Task> tasks;
  for (const Step* step : needed_steps(program)) {
    const ValueId first = step->inputs[0], result = step->outputs[0];
    if (step->op.as<Reshape>()) {
      const bool keeps_image = image_shape(program.values[first].shape) == image_shape(program.values[result].shape);
      is_image[result] = is_image[first];
      as_image[result] = keeps_image ? as_image[first] : as_buffer[first];
      as_buffer[result] = as_buffer[first];
      continue;
    }
    const auto kind = choose_node(program, *step, is_image);
    const size_t first_parameter = step->inputs.size() - forward_of(*step).operands.size() + 1;
    int64_t round = 0;
    for (size_t operand = 0; operand < step->inputs.size(); ++operand) {
      const bool needs_image = kind && (operand < first_parameter || !has_parameters(*kind));
      if (is_read(*step, operand)) round = std::max(round, (needs_image ? as_image : as_buffer)[step->inputs[operand]]);
    }
    const auto* gradient = step->op.as<Gradient>();
    is_image[result] = kind && (!gradient || gradient->operand == 0);
    as_buffer[result] = round + kind.has_value();
    as_image[result] = is_image[result] ? round : as_buffer[result];
    tasks.push_back({step, kind, round, kind ? program.values[first].shape[0] : 0});
  }
  std::ranges::stable_sort(tasks, {}, &Task::stage);
  return tasks;
}

/// Lets scratch buffers of one size share an allocation when they are not live together.
void share_scratch(Schedule& schedule) {
  std::map<BufferId, const Command*> last_use;
  for (const Command& command : schedule.commands) {
    for (const BufferId buffer : buffers_of(command)) last_use[buffer] = &command;
  }
  std::multimap<size_t, size_t> free_by_bytes;
  std::set<BufferId> live;
  for (const Command& command : schedule.commands) {
    const std::vector<BufferId> used = buffers_of(command);
    for (const BufferId id : used) {
      Buffer& buffer = schedule.buffers[id];
      if (buffer.home != Buffer::Home::scratch || !live.insert(id).second) continue;
      const auto spare = free_by_bytes.extract(buffer.bytes);
      buffer.index = spare ? spare.mapped() : schedule.scratch.size();
      if (!spare) schedule.scratch.push_back(buffer.bytes);
    }
    for (const BufferId id : used) {
      const Buffer& buffer = schedule.buffers[id];
      if (last_use[id] == &command && live.erase(id)) free_by_bytes.emplace(buffer.bytes, buffer.index);
    }
  }
}

class Scheduler {
 public:
  Scheduler(const Program& program, Boundary boundary)
      : program_(program), boundary_(boundary), roots_(program.values.size()), stores_(program.values.size()) {
    std::iota(roots_.begin(), roots_.end(), 0);
    for (const Step& step : program.steps) {
      if (step.op.as<Reshape>()) roots_[step.outputs[0]] = roots_[step.inputs[0]];
    }
  }

  Schedule run() {
    bind_boundary();
    const std::vector<Task> tasks = order_tasks(program_);
    for (auto task = tasks.begin(); task != tasks.end();) {
      const auto last =
          std::find_if(task, tasks.end(), [&](const Task& next) { return next.stage() != task->stage(); });
      task->kind ? add_subgraph({task, last}) : add_kernels({task, last});
      task = last;
    }
    finish_outputs();
    for (Command& command : schedule_.commands) {
      if (auto* subgraph = std::get_if<Subgraph>(&command)) choose_results(*subgraph);
    }
    share_scratch(schedule_);
    return std::move(schedule_);
  }

 private:
  /// The forms that a value has so far. A reshape shares those of its operand.
  struct Store {
    std::optional<BufferId> buffer;
    std::vector<ImageId> images;
    /// The output whose memory its buffer is to be.
    std::optional<size_t> output;
  };

  const ValueInfo& info(ValueId value) const { return program_.values[value]; }
  Store& store(ValueId value) { return stores_[roots_[value]]; }

  void emit(Command command, StepReport report) {
    schedule_.commands.push_back(std::move(command));
    schedule_.reports.push_back(std::move(report));
  }
  void emit_move(Command command, const char* kind, ValueId value) {
    emit(std::move(command), {kind, "Metal kernel", {}, info(value).shape});
  }

  BufferId add_buffer(ValueId value, Buffer::Home home, size_t index) {
    const ValueInfo& own = info(roots_[value]);
    schedule_.buffers.push_back(
        {home, index, own.format, own.shape.elements() * element_size(own.format), own.constant});
    return schedule_.buffers.size() - 1;
  }
  ImageId add_image(const Shape& shape, ChannelFormat format) {
    if (!image_shape(shape)) throw Unsupported(text("no batch of MPSImages has the shape ", shape));
    schedule_.images.push_back(
        {*image_shape(shape), format == ChannelFormat::bfloat16 ? ChannelFormat::float32 : format});
    return schedule_.images.size() - 1;
  }
  ImageId new_image(ValueId value) {
    return store(value).images.emplace_back(add_image(info(value).shape, info(value).format));
  }
  BufferId new_buffer(ValueId value) {
    using enum Buffer::Home;
    Store& own = store(value);
    const auto home = info(roots_[value]).constant ? constant : own.output ? output : scratch;
    return own.buffer.emplace(add_buffer(value, home, own.output.value_or(0)));
  }

  BufferId buffer(ValueId value) {
    Store& own = store(value);
    if (own.buffer) return *own.buffer;
    new_buffer(value);
    if (!own.images.empty()) {
      read_outside_.insert(own.images[0]);
      emit_move(Unpack{own.images[0], *own.buffer}, "unpack", value);
    }
    return *own.buffer;
  }

  ImageId image(ValueId value) {
    for (const ImageId held : store(value).images) {
      if (schedule_.images[held].shape == image_shape(info(value).shape)) return held;
    }
    const Pack pack{buffer(value), new_image(value)};
    emit_move(pack, "pack", value);
    return pack.image;
  }

  BufferId parameter(ValueId value) {
    const BufferId stored = buffer(value);
    if (info(value).format == ChannelFormat::float32) return stored;
    const BufferId converted = add_scratch(schedule_.buffers, info(value).shape.elements());
    emit_move(copy_launch(stored, converted, schedule_.buffers), "convert", value);
    return converted;
  }

  void bind_boundary() {
    for (size_t index = 0; index < program_.inputs.size(); ++index) {
      const ValueId input = program_.inputs[index];
      if (boundary_ == Boundary::images) schedule_.input_images.push_back(new_image(input));
      if (boundary_ == Boundary::buffers) store(input).buffer = add_buffer(input, Buffer::Home::input, index);
    }
    for (size_t index = 0; index < program_.outputs.size() && boundary_ == Boundary::buffers; ++index) {
      const ValueId output = program_.outputs[index];
      if (program_.producer(roots_[output]) && !store(output).output) store(output).output = index;
    }
  }

  void finish_outputs() {
    for (size_t index = 0; index < program_.outputs.size(); ++index) {
      const ValueId output = program_.outputs[index];
      if (boundary_ == Boundary::images) {
        read_outside_.insert(schedule_.output_images.emplace_back(image(output)));
      } else if (const BufferId held = buffer(output); store(output).output != index) {
        emit_move(copy_launch(held, add_buffer(output, Buffer::Home::output, index), schedule_.buffers), "copy",
                  output);
      }
    }
  }

  void add_kernels(std::span<const Task> tasks) {
    for (const Task& task : tasks) {
      const Step& step = *task.step;
      std::vector<BufferId> operands;
      for (const ValueId input : step.inputs) operands.push_back(buffer(input));
      StepReport own = report(program_, step, "Metal kernel");
      for (Launch& launch : launches_for(program_, step, operands, new_buffer(step.outputs[0]), schedule_.buffers)) {
        emit(std::move(launch), own);
        own.operations = 0;
      }
    }
  }

  void add_subgraph(std::span<const Task> tasks) {
    Subgraph subgraph;
    StepReport whole{"MPSNNGraph", {}, {}, {}};
    std::set<size_t> served;
    for (const Task& task : tasks) {
      const Step& step = *task.step;
      if (step.op.as<Gradient>()) {
        add_gradient(subgraph, task);
      } else {
        Node node = forward_node(task);
        node.result = new_image(step.outputs[0]);
        subgraph.nodes.push_back(std::move(node));
      }
      served.insert(step.nodes.begin(), step.nodes.end());
      whole.operations += program_.operations(step);
    }

    std::set<ImageId> known;
    for (const Node& node : subgraph.nodes) {
      for (const ImageId source : node.sources) {
        if (known.insert(source).second) subgraph.sources.push_back(source);
      }
      known.insert(node.result);
    }
    read_outside_.insert(subgraph.sources.begin(), subgraph.sources.end());
    whole.algorithm = text(subgraph.nodes.size(), subgraph.nodes.size() == 1 ? " node" : " nodes");
    whole.nodes.assign(served.begin(), served.end());
    whole.shape = schedule_.images[subgraph.nodes.back().result].shape;
    emit(std::move(subgraph), std::move(whole));
  }

  /// All of a task's forward node but its result.
  Node forward_node(const Task& task) {
    const Forward forward = forward_of(*task.step);
    Node node{*task.kind, forward.op, subject_of(program_, *task.step), {}, 0};
    for (const ValueId operand : forward.operands) {
      const bool is_parameter = has_parameters(node.kind) && !node.sources.empty();
      is_parameter ? node.parameters.push_back(parameter(operand)) : node.sources.push_back(image(operand));
    }
    return node;
  }

  /// One gradient node gives the gradients of the source and of the parameters. It needs a forward node of its own
  /// in the same graph, for the state that links them, so one that ran in an earlier graph runs again.
  void add_gradient(Subgraph& subgraph, const Task& task) {
    const Step& step = *task.step;
    std::vector<Node>& nodes = subgraph.nodes;
    Node forward = forward_node(task);
    const std::vector incoming{image(step.inputs[0])};
    const auto is_forward = [&](const Node& node) {
      return !node.forward && node.sources == forward.sources && node.parameters == forward.parameters &&
             node.op == forward.op;
    };
    auto gradient = std::ranges::find_if(nodes, [&](const Node& node) {
      return node.forward && node.sources == incoming && is_forward(nodes[*node.forward]);
    });
    if (gradient == nodes.end()) {
      size_t position = std::ranges::find_if(nodes, is_forward) - nodes.begin();
      if (position == nodes.size() || std::ranges::count(nodes, std::optional(position), &Node::forward) > 0) {
        position = nodes.size();
        forward.result = add_image(info(step.inputs[0]).shape, info(step.inputs[1]).format);
        nodes.push_back(forward);
      }
      const ImageId result = add_image(info(step.inputs[2]).shape, ChannelFormat::float32);
      gradient = nodes.insert(nodes.end(), {forward.kind, forward.op, forward.label, incoming, result, {}, position});
    }

    const ValueId result = step.outputs[0];
    if (const size_t operand = step.op.as<Gradient>()->operand; operand == 0) {
      if (info(result).format == ChannelFormat::float16)
        schedule_.images[gradient->result].format = info(result).format;
      store(result).images.push_back(gradient->result);
    } else {
      // MPS's own buffer takes the parameter's place as the source, and is float32 too.
      gradient->collections[operand - 1] =
          copy_launch(forward.parameters[operand - 1], new_buffer(result), schedule_.buffers);
    }
  }

  /// MPS drops a node that no result depends on, even if its data source wants the gradients.
  void choose_results(Subgraph& subgraph) const {
    std::set<ImageId> read_inside;
    for (const Node& node : std::views::reverse(subgraph.nodes)) {
      if (read_outside_.contains(node.result) || !read_inside.contains(node.result)) {
        subgraph.results.push_back(node.result);
      }
      read_inside.insert(node.sources.begin(), node.sources.end());
      if (node.forward) read_inside.insert(subgraph.nodes[*node.forward].result);
    }
  }

  const Program& program_;
  const Boundary boundary_;
  std::vector<ValueId> roots_;
  std::vector<Store> stores_;
  /// The images that are read outside the graph that makes them.
  std::set<ImageId> read_outside_;
  Schedule schedule_;
};

}  // namespace

std::vector<BufferId> buffers_of(const Command& command) {
  if (const auto* launch = std::get_if<Launch>(&command)) return launch->buffers;
  if (const auto* pack = std::get_if<Pack>(&command)) return {pack->buffer};
  if (const auto* unpack = std::get_if<Unpack>(&command)) return {unpack->buffer};
  std::vector<BufferId> buffers;
  for (const Node& node : std::get<Subgraph>(command).nodes) {
    buffers.insert(buffers.end(), node.parameters.begin(), node.parameters.end());
    for (const auto& collection : node.collections) {
      if (collection) buffers.push_back(collection->buffers[0]);
    }
  }
  return buffers;
}

Schedule make_schedule(const Program& lowered, Boundary boundary) { return Scheduler(lowered, boundary).run(); }

}  // namespace mpsnn::mps
