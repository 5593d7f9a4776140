#pragma once

#include <unordered_map>

#include "graph/network.h"
#include "graph/placement.h"
#include "graph/recipe.h"
#include "ops/builder.h"

namespace mpsnn {

/// One node, once sizes are known.
struct ResolvedNode {
  Value result;
  /// `result` as its own gradient filters see it, before any stop_gradient.
  Value differentiable;
  /// The node's own aliases of what it reads, so that `x * x` has a gradient for each side.
  std::vector<Value> sources;
  std::map<std::string, Value, std::less<>> parameters;
  std::optional<Window> window;
  /// A loss node's value.
  Value loss;
};

/// Turns a network into a program, for sources of given shapes.
class Resolver {
 public:
  Resolver(const Network& network, std::span<const TensorType> sources, ChannelFormat format, bool training);

  Builder builder;
  /// The new value of each running statistic.
  std::vector<std::pair<Parameter, Value>> updates;

  const ResolvedNode& node(size_t index) const { return nodes_[index]; }
  /// A node's image in the layout and the format that the caller gets.
  Value result(size_t index);
  Value parameter(const Parameter& parameter);
  /// Parameters that are not among `variables` become constants.
  Recipe finish(Values outputs, std::span<const Parameter> variables = {}, Values extra_inputs = {});

 private:
  friend class Site;

  Value read_source(size_t index, const TensorType& type);
  void resolve_filter(size_t index);
  ChannelFormat format_of(const Network::Node& node) const;

  const Network& network_;
  ChannelFormat format_;
  bool training_;
  /// The first source was one image with no batch axis.
  bool is_single_image_ = false;
  std::vector<Value> sources_;
  std::vector<ResolvedNode> nodes_;
  std::vector<std::pair<Parameter, Value>> parameters_;
  std::unordered_map<const ParameterState*, Value> parameter_values_;
  std::vector<LabelCheck> label_checks_;
  Value counter_;
};

/// What a filter sees while it resolves.
class Site {
 public:
  Site(Resolver& resolver, size_t index);

  Builder& builder() const { return resolver_.builder; }
  Values sources() const { return resolved_.sources; }
  Value source(size_t index = 0) const { return resolved_.sources[index]; }
  /// A source that must be a batch of images.
  Value image(size_t index = 0) const;
  std::string source_name(size_t index = 0) const;
  /// The filter behind a source, for reading its state.
  const ResolvedNode& forward(size_t index) const;

  bool has_parameter(std::string_view name) const { return node_.description.parameters.contains(name); }
  /// Null for fresh weights that have no value yet.
  std::optional<Shape> parameter_shape(const std::string& name) const;
  /// Gives fresh weights this shape, and checks that others have it.
  Value parameter(const std::string& name, const Shape& shape);
  /// Moves a running statistic toward `observed`, if the program is a training step.
  void track(const std::string& name, Value observed, double momentum);

  /// Whether dropout is on.
  bool is_training() const { return resolver_.training_; }
  bool is_trainable() const { return node_.trainable; }
  /// The operand of a Random step.
  Value counter() const;

  /// Asks the padding policy where the windows over the first source lie.
  Placement place(const WindowRequest& request);
  void set_loss(Value loss) { resolved_.loss = loss; }

  /// A source with one value for each element of `predictions`, or for each pixel. Nothing else broadcasts.
  Value per_pixel_or_element(size_t index, Value predictions) const;

  struct Labels {
    /// Shaped like the predictions, or for class indices, with one channel.
    Value values;
    bool are_indices;
  };
  /// A source that holds the labels of `predictions`. Each run checks class indices.
  Labels labels(size_t index, Value predictions, std::optional<int64_t> ignored);

 private:
  friend class Resolver;

  bool is_label_source(size_t index) const;

  Resolver& resolver_;
  size_t index_;
  const Network::Node& node_;
  ResolvedNode& resolved_;
  ChannelFormat format_;
};

}  // namespace mpsnn
