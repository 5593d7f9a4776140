// From graphs and trainers to files.

#include <bit>
#include <unordered_map>
#include <utility>

#include "core/text.h"
#include "graph/network.h"
#include "io/json.h"
#include "io/model.h"

namespace mpsnn {
namespace io {
namespace {

Attributes describe_policy(const Padding& policy) {
  const std::string name = policy.class_name();
  if (name.empty()) fail("its padding policy cannot be saved without a class_name()");
  if (name.starts_with("mpsnn.") && !is_built_in(policy)) fail("the class name ", name, " is reserved");
  return {{"class", name}, {"data", policy.encode()}};
}

/// Gathers a network's nodes as plain data, and gives each of its parameters a number and a name.
class Description {
 public:
  Description(const Network& network, const GraphOptions& options) {
    Attribute::List nodes;
    for (size_t index = 0; index < network.nodes.size(); ++index) {
      nodes.emplace_back(
          blaming([&] { return network.name_of(index); }, [&] { return describe_node(network, index); }));
    }
    fields["nodes"] = std::move(nodes);
    fields["results"] = Attribute::List(network.results.begin(), network.results.end());
    fields["ordered_sources"] = network.is_ordered;
    fields["format"] = std::string(name(options.format));
    fields["training"] = options.training;
  }

  Attributes fields;

  const std::vector<Parameter>& parameters() const { return parameters_; }
  size_t number_of(const Parameter& parameter) const { return numbers_.at(parameter.state()); }

  /// Adds a tensor that belongs to a parameter, and returns its name, which no other tensor has.
  std::string add_tensor(size_t number, const std::string& suffix, const Tensor& tensor) {
    std::string name = names_[number] + suffix;
    while (!container_.tensors.emplace(name, tensor.on_host()).second) name += '#' + std::to_string(number);
    return name;
  }

  /// `values` are those of parameters().
  Container finish(std::span<const Snapshot> values) {
    Attribute::List entries;
    for (size_t number = 0; number < values.size(); ++number) {
      const auto [offset, gain, seed] = parameters_[number].state()->initializer;
      entries.emplace_back(
          values[number].tensor
              ? Attributes{{"tensor", add_tensor(number, "", values[number].tensor)}}
              : Attributes{{"offset", offset}, {"gain", gain}, {"seed", std::bit_cast<int64_t>(seed)}});
    }
    fields["parameters"] = std::move(entries);
    container_.model = to_json(fields);
    return std::move(container_);
  }

 private:
  Attributes describe_node(const Network& network, size_t index) {
    const Network::Node& node = network.nodes[index];
    const NodeDescription& description = node.description;
    const std::string owner =
        description.label.empty() ? description.kind + '#' + std::to_string(index) : description.label;
    Attributes numbers;
    for (const auto& [role, parameter] : description.parameters) {
      const auto [entry, is_new] = numbers_.emplace(parameter.state(), parameters_.size());
      numbers[role] = entry->second;
      if (!is_new) continue;
      parameters_.push_back(parameter);
      names_.push_back(owner + '.' + role);
    }

    Attributes entry{{"kind", description.kind}};
    if (!description.label.empty()) entry["label"] = description.label;
    if (!node.sources.empty()) entry["sources"] = Attribute::List(node.sources.begin(), node.sources.end());
    if (!description.attributes.empty()) entry["attributes"] = description.attributes;
    if (!numbers.empty()) entry["parameters"] = std::move(numbers);
    if (description.padding) entry["padding"] = describe_policy(*description.padding);
    if (node.format) entry["format"] = std::string(name(*node.format));
    if (node.stop_gradient) entry["stop_gradient"] = true;
    if (!node.trainable) entry["trainable"] = false;
    return entry;
  }

  Container container_;
  std::vector<Parameter> parameters_;
  std::vector<std::string> names_;
  std::unordered_map<const ParameterState*, size_t> numbers_;
};

}  // namespace

Container describe(const Graph& graph, bool returns_tuple) {
  Description description(*graph.network(), graph.options());
  description.fields["returns_tuple"] = returns_tuple;
  return description.finish(snapshot(description.parameters()));
}

Container describe(const Trainer& trainer) {
  Description description(*trainer.network(), trainer.options());
  // If another thread makes a step meanwhile, the weights and the moments do not belong together.
  TrainerState state, after = trainer.state();
  std::vector<Snapshot> values;
  do {
    values = snapshot(description.parameters());
    state = std::exchange(after, trainer.state());
  } while (state.steps != after.steps || state.batches != after.batches);

  Attribute::List moments;
  for (size_t index = 0; index < state.moments.size(); ++index) {
    const size_t number = description.number_of(trainer.parameters()[index]);
    Attribute::List names;
    for (const Tensor& moment : state.moments[index]) {
      names.emplace_back(description.add_tensor(number, ".moment" + std::to_string(names.size()), moment));
    }
    moments.emplace_back(Attributes{{"parameter", number}, {"tensors", std::move(names)}});
  }
  description.fields["trainer"] = Attributes{{"optimizer", encode(trainer.optimizer())},
                                             {"steps", state.steps},
                                             {"batches", state.batches},
                                             {"loss_scale", state.loss_scale},
                                             {"steps_at_loss_scale", state.steps_at_loss_scale},
                                             {"moments", std::move(moments)}};
  return description.finish(values);
}

void save(const std::string& path, Container container) {
  blaming([&] { return path; }, [&] { replace_file(path, Encoded(std::move(container)).pieces()); });
}

}  // namespace io

void Graph::save(const std::string& path) const { io::save(path, io::describe(*this, results().size() != 1)); }
void Trainer::save(const std::string& path) const { io::save(path, io::describe(*this)); }

}  // namespace mpsnn
