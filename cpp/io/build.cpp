// From files to graphs and trainers. Every node goes through the same checks as one that a user makes.

#include <bit>
#include <cfloat>
#include <unordered_map>

#include "graph/network.h"
#include "io/json.h"
#include "io/model.h"
#include "io/record.h"

namespace mpsnn {
namespace io {
namespace {

ChannelFormat read_format(Record& record) {
  using enum ChannelFormat;
  const std::string given = record.string("format");
  for (const ChannelFormat format : {unorm8, unorm16, float16, float32, bfloat16}) {
    if (name(format) == given) return format;
  }
  fail("there is no format \"", given, '"');
}

/// The item that a number in the file stands for.
template <class Item>
const Item& item_at(const std::vector<Item>& items, const Attribute& number, const char* what) {
  const int64_t* index = number.as<int64_t>();
  if (!index || *index < 0 || *index >= std::ssize(items)) fail("there is no ", what, ' ', number);
  return items[static_cast<size_t>(*index)];
}

/// Rebuilds the network of a file. What is left of `fields` belongs to a graph or to a trainer.
class Model {
 public:
  Model(const Container& container, const LoadOptions& chosen, bool is_checkpoint)
      : fields(from_json(container.model), "the model"), container_(container), classes_(chosen.allowed_classes) {
    if (fields.has("trainer") != is_checkpoint) {
      fail(is_checkpoint ? "holds a graph, not a trainer's checkpoint; read it with mpsnn.load"
                         : "holds a trainer's checkpoint, not a graph; read it with Trainer.load");
    }
    const ChannelFormat format = read_format(fields);
    const bool training = fields.flag("training", false);
    options = {chosen.device,   chosen.format.value_or(format),
               chosen.threads,  chosen.training.value_or(training),
               chosen.optimize, chosen.verify};
    classes_.insert_or_assign("mpsnn.DefaultPadding", DefaultPadding::decode);
    classes_.insert_or_assign("mpsnn.AutoPadding", AutoPadding::decode);
    classes_.insert_or_assign("mpsnn.ExplicitPadding", ExplicitPadding::decode);

    for (Attribute& entry : fields.take_list("parameters")) parameters.push_back(read_parameter(std::move(entry)));
    Attribute::List entries = fields.take_list("nodes");
    if (entries.size() > Network::max_nodes) {
      fail("a graph holds at most ", Network::max_nodes, " nodes, got ", entries.size());
    }
    std::vector<ImageNode> sources, results;
    for (Attribute& entry : entries) {
      nodes_.push_back(
          blaming([&] { return text("node ", nodes_.size()); }, [&] { return read_node(std::move(entry)); }));
      if (nodes_.back().state()->is_source()) sources.push_back(nodes_.back());
    }
    for (const Attribute& number : fields.list("results")) results.push_back(item_at(nodes_, number, "node"));
    network = std::make_shared<Network>(results, sources);
    network->is_ordered = fields.flag("ordered_sources", true);
  }

  Record fields;
  GraphOptions options;
  std::vector<Parameter> parameters;
  std::shared_ptr<Network> network;

  const Tensor& tensor(const Attribute& name) const {
    const auto& tensors = container_.tensors;
    const auto found = name.as<std::string>() ? tensors.find(*name.as<std::string>()) : tensors.end();
    if (found == tensors.end()) fail("there is no tensor ", name);
    return found->second;
  }

 private:
  Parameter read_parameter(Attribute entry) const {
    Record record(std::move(entry), "a parameter");
    const bool has_value = record.has("tensor");
    const Parameter parameter = fresh_parameter(
        has_value ? Initializer{}
                  : Initializer{static_cast<float>(record.number_in("offset", {}, -FLT_MAX, FLT_MAX)),
                                static_cast<float>(record.number_in("gain", {}, 0, FLT_MAX)),
                                std::bit_cast<uint64_t>(record.integer("seed", {}, INT64_MIN, INT64_MAX))});
    // Unlike assign(), this shares the tensor, so that loading holds the weights only once.
    if (has_value) commit({&parameter, 1}, {&tensor(record.get("tensor")), 1});
    record.finish();
    return parameter;
  }

  std::shared_ptr<const Padding> read_policy(Attribute entry) const {
    Record record(std::move(entry), "padding");
    const std::string name = record.string("class");
    const Attributes data = record.take_members("data");
    record.finish();
    const auto found = classes_.find(name);
    if (found == classes_.end()) fail("has the custom padding policy ", name, ", which is not in allowed_classes");
    const auto policy = found->second(data);
    if (!policy) fail("decoding ", name, " gave no policy");
    return policy;
  }

  ImageNode read_node(Attribute entry) const {
    Record record(std::move(entry), "a node");
    NodeDescription description{.kind = record.string("kind"),
                                .attributes = record.take_members("attributes"),
                                .label = record.string("label", "")};
    for (const Attribute& number : record.take_list("sources")) {
      description.sources.push_back(item_at(nodes_, number, "earlier node"));
    }
    const Attributes numbers = record.take_members("parameters");
    for (const auto& [role, number] : numbers) {
      description.parameters.emplace(role, item_at(parameters, number, "parameter"));
    }
    if (record.has("padding")) description.padding = read_policy(record.take("padding"));

    const ImageNode node = make_node(std::move(description));
    NodeState& state = *node.state();
    for (const auto& [role, parameter] : state.description.parameters) {
      // The node would have made up fresh ones.
      if (!numbers.contains(role)) fail(node_name(state.description), ": the file lacks its ", role);
    }
    if (record.has("format")) state.format = read_format(record);
    state.stop_gradient = record.flag("stop_gradient", false);
    state.trainable = record.flag("trainable", true);
    record.finish();
    return node;
  }

  const Container& container_;
  PaddingClasses classes_;
  std::vector<ImageNode> nodes_;
};

/// The moments in the order of `trained`.
std::vector<std::vector<Tensor>> read_moments(Attribute::List entries, const Model& model,
                                              std::span<const Parameter> trained) {
  if (entries.empty()) return {};
  std::unordered_map<const ParameterState*, std::vector<Tensor>> by_parameter;
  for (Attribute& entry : entries) {
    Record record(std::move(entry), "an entry of moments");
    std::vector<Tensor>& own = by_parameter[item_at(model.parameters, record.get("parameter"), "parameter").state()];
    for (const Attribute& name : record.list("tensors")) own.push_back(model.tensor(name));
    record.finish();
  }
  std::vector<std::vector<Tensor>> moments;
  for (const Parameter& parameter : trained) moments.push_back(std::move(by_parameter[parameter.state()]));
  return moments;
}

}  // namespace

LoadedGraph build_graph(const Container& container, const LoadOptions& options) {
  Model model(container, options, false);
  const bool returns_tuple = model.fields.flag("returns_tuple", false) || model.network->results.size() > 1;
  model.fields.finish();
  return {Graph(model.network, model.options), returns_tuple};
}

Trainer build_trainer(const Container& container, const LoadOptions& options) {
  Model model(container, options, true);
  Record record(model.fields.take("trainer"), "trainer");
  model.fields.finish();
  Trainer trainer(model.network, decode_optimizer(record.take_members("optimizer")), model.options);
  TrainerState state{.steps = record.integer("steps", {}, 0),
                     .batches = record.integer("batches", {}, 0),
                     .moments = read_moments(record.take_list("moments"), model, trainer.parameters()),
                     .loss_scale = record.number("loss_scale"),
                     .steps_at_loss_scale = record.integer("steps_at_loss_scale", {}, 0)};
  record.finish();
  // A loss scale belongs to the format that it was found in.
  if (model.options.format != read_format(model.fields)) {
    state.loss_scale = trainer.state().loss_scale;
    state.steps_at_loss_scale = 0;
  }
  trainer.restore(std::move(state));
  return trainer;
}

}  // namespace io

Graph load(const std::string& path, const LoadOptions& options) {
  return io::load(path, io::build_graph, options).graph;
}

Trainer Trainer::load(const std::string& path, const LoadOptions& options) {
  return io::load(path, io::build_trainer, options);
}

}  // namespace mpsnn
