#include "devices/mps/executable.h"

#include <cstring>

#include "core/text.h"
#include "devices/mps/images.h"

namespace mpsnn::mps {

using Home = Buffer::Home;

/// A committed run. The GPU works on the caller's arrays, so this holds them until it is done, even if nobody waits.
/// It has no completion handler: no thread of Metal's ever releases an array, which may be a Python object.
class MetalExecutable::Flight {
 public:
  Flight(Tensors inputs, Tensors outputs) : arrays_(inputs.begin(), inputs.end()) {
    arrays_.insert(arrays_.end(), outputs.begin(), outputs.end());
  }
  Flight(const Flight&) = delete;
  ~Flight() {
    in_pool([&] {
      [commands_ waitUntilCompleted];
      commands_ = nil;
      staged_.clear();
    });
  }

  /// A buffer for a result that Metal cannot wrap. finish() copies it out.
  id<MTLBuffer> stage(const Context& context, const Tensor& result) {
    return staged_.emplace_back(context.allocate(result.bytes()), result).first;
  }
  void commit(id<MTLCommandBuffer> commands) { [commands_ = commands commit]; }
  void finish() const {
    in_pool([&] {
      wait_for(commands_);
      for (const auto& [buffer, result] : staged_) std::memcpy(result.data(), buffer.contents, result.bytes());
    });
  }

 private:
  std::vector<Tensor> arrays_;
  std::vector<std::pair<id<MTLBuffer>, Tensor>> staged_;
  id<MTLCommandBuffer> commands_;
};

MetalExecutable::MetalExecutable(std::shared_ptr<const Context> context, Schedule schedule)
    : context_(std::move(context)), schedule_(std::move(schedule)), constants_(schedule_.buffers.size()) {
  for (const Command& command : schedule_.commands) {
    if (const auto* subgraph = std::get_if<Subgraph>(&command)) {
      graphs_.try_emplace(&command, *context_, schedule_, *subgraph);
      continue;
    }
    for (const BufferId used : buffers_of(command)) {
      const Tensor& constant = schedule_.buffers[used].constant;
      if (constant && !constants_[used]) constants_[used] = context_->copy_of(constant.data(), constant.bytes());
    }
  }
}

Bindings MetalExecutable::make_workspace() const {
  std::vector<id<MTLBuffer>> scratch;
  for (const size_t bytes : schedule_.scratch) scratch.push_back(context_->allocate(bytes));
  Bindings bindings{constants_, std::vector<MPSImageBatch*>(schedule_.images.size())};
  for (BufferId index = 0; index < schedule_.buffers.size(); ++index) {
    const Buffer& buffer = schedule_.buffers[index];
    if (buffer.home == Home::scratch) bindings.buffers[index] = scratch[buffer.index];
  }
  // MPS gives an image its memory only when its texture is first used.
  for (const Command& command : schedule_.commands) {
    const auto* pack = std::get_if<Pack>(&command);
    if (pack) bindings.images[pack->image] = allocate_images(*context_, schedule_.images[pack->image]);
  }
  return bindings;
}

void MetalExecutable::offer_result_images(Bindings& bindings) const {
  for (const Command& command : schedule_.commands) {
    const auto* unpack = std::get_if<Unpack>(&command);
    if (!unpack) continue;
    const Buffer& buffer = schedule_.buffers[unpack->buffer];
    const Batch& batch = schedule_.images[unpack->image];
    if (buffer.home != Home::output || buffer.format != batch.format) continue;
    bindings.images[unpack->image] = images_over(*context_, bindings.buffers[unpack->buffer], batch, Direction::unpack);
  }
}

bool MetalExecutable::has_parameter_in(const Command& command, Home home) const {
  const auto* subgraph = std::get_if<Subgraph>(&command);
  return subgraph && std::ranges::any_of(subgraph->nodes, [&](const Node& node) {
           return std::ranges::any_of(node.parameters,
                                      [&](BufferId used) { return schedule_.buffers[used].home == home; });
         });
}

bool MetalExecutable::has_computed_parameter(const Command& command) const {
  return has_parameter_in(command, Home::scratch) || has_parameter_in(command, Home::output);
}

void MetalExecutable::encode(const Command& command, KernelPass& pass, Bindings& bindings) const {
  if (const auto* launch = std::get_if<Launch>(&command)) {
    std::vector<id<MTLBuffer>> buffers;
    for (const BufferId used : launch->buffers) buffers.push_back(bindings.buffers[used]);
    pass.launch(launch->kernel, launch->arguments, buffers, launch->threads);
  } else if (const auto* pack = std::get_if<Pack>(&command)) {
    const Buffer& buffer = schedule_.buffers[pack->buffer];
    const Batch& batch = schedule_.images[pack->image];
    id<MTLBuffer> data = bindings.buffers[pack->buffer];
    // Only an input is sure to stay as it is for the whole run.
    const bool may_alias = buffer.home == Home::input && buffer.format == batch.format;
    if (MPSImageBatch* direct = may_alias ? images_over(*context_, data, batch, Direction::pack) : nil) {
      bindings.images[pack->image] = direct;
    } else {
      move_images(pass, Direction::pack, data, buffer.format, bindings.images[pack->image]);
    }
  } else if (const auto* unpack = std::get_if<Unpack>(&command)) {
    id<MTLBuffer> data = bindings.buffers[unpack->buffer];
    MPSImageBatch* images = bindings.images[unpack->image];
    if (images[0].texture.buffer == data) return;
    move_images(pass, Direction::unpack, data, schedule_.buffers[unpack->buffer].format, images);
  } else {
    pass.close();
    graphs_.at(&command).encode(pass.commands(), bindings);
  }
}

auto MetalExecutable::launch(Tensors inputs, Tensors outputs, std::vector<StepReport>* reports) const
    -> std::shared_ptr<Flight> {
  const auto flight = std::make_shared<Flight>(inputs, outputs);
  std::lock_guard lock(mutex_);
  in_pool([&] {
    if (!workspace_) workspace_ = make_workspace();
    Bindings bindings = *workspace_;
    for (BufferId index = 0; index < schedule_.buffers.size(); ++index) {
      const Buffer& buffer = schedule_.buffers[index];
      if (buffer.home != Home::input && buffer.home != Home::output) continue;
      const Tensor& array = (buffer.home == Home::input ? inputs : outputs)[buffer.index];
      id<MTLBuffer> wrapped = context_->wrap(array.data(), array.bytes());
      bindings.buffers[index] = wrapped                      ? wrapped
                                : buffer.home == Home::input ? context_->copy_of(array.data(), array.bytes())
                                                             : flight->stage(*context_, array);
    }

    offer_result_images(bindings);

    [previous_ waitUntilCompleted];
    bool reloads = false;
    std::optional<KernelPass> pass(std::in_place, *context_, [context_->queue commandBuffer]);
    // Runs what has been encoded so far, and returns the seconds that the GPU took.
    const auto drain = [&] {
      id<MTLCommandBuffer> commands = pass->commands();
      pass.emplace(*context_, [context_->queue commandBuffer]);
      flight->commit(commands);
      wait_for(commands);
      return commands.GPUEndTime - commands.GPUStartTime;
    };
    for (const Command& command : schedule_.commands) {
      if (has_computed_parameter(command)) drain();
      reloads |= has_computed_parameter(command) || has_parameter_in(command, Home::input);
      encode(command, *pass, bindings);
      if (reports) (*reports)[&command - schedule_.commands.data()].seconds = drain();
    }
    pass->close();
    flight->commit(pass->commands());
    if (reloads) previous_ = pass->commands();
  });
  return flight;
}

std::function<void()> MetalExecutable::start(Tensors inputs, Tensors outputs) const {
  return [flight = launch(inputs, outputs, nullptr)] { flight->finish(); };
}

std::vector<StepReport> MetalExecutable::profile(Tensors inputs, Tensors outputs) const {
  std::vector<StepReport> reports = schedule_.reports;
  launch(inputs, outputs, &reports)->finish();
  return reports;
}

NSArray<MPSImageBatch*>* MetalExecutable::encode(id<MTLCommandBuffer> commands,
                                                 NSArray<MPSImageBatch*>* sources) const {
  if (sources.count != schedule_.input_images.size() ||
      std::ranges::any_of(schedule_.commands,
                          [&](const Command& command) { return has_computed_parameter(command); })) {
    fail("a graph that draws random numbers or computes its weights cannot be encoded; run it instead");
  }
  // The caller may commit its command buffers in any order, or to several queues, so they can share nothing.
  Bindings bindings = make_workspace();
  for (NSUInteger index = 0; index < sources.count; ++index)
    bindings.images[schedule_.input_images[index]] = sources[index];
  std::lock_guard lock(mutex_);
  KernelPass pass(*context_, commands);
  for (const Command& command : schedule_.commands) encode(command, pass, bindings);
  NSMutableArray<MPSImageBatch*>* results = [NSMutableArray new];
  for (const ImageId result : schedule_.output_images) [results addObject:bindings.images[result]];
  return results;
}

}  // namespace mpsnn::mps
