#pragma once

#include <functional>
#include <optional>
#include <set>

#include "core/attribute_reader.h"
#include "graph/parameter_state.h"
#include "mpsnn/node.h"
#include "ops/value.h"

namespace mpsnn {

class Site;

/// The sizes of an image that declarations and weights fix before any source arrives.
struct KnownShape {
  std::optional<int64_t> height = {}, width = {}, channels = {};
};

/// A node's meaning, made from its description. It never changes, so graphs can share it.
struct Filter {
  /// Adds the node's steps once sizes are known, and returns its result.
  std::function<Value(Site&)> resolve;
  KnownShape known = {};

  /// What a padding policy does to the node.
  enum class Geometry {
    own,        ///< Nothing: the node sizes its own result.
    pointwise,  ///< It may shift and crop the source, as a window of one tap.
    window,     ///< resolve() calls Site::place().
  };
  Geometry geometry = Geometry::own;
  PaddingMethod default_padding = PaddingMethod::size_same;

  enum class Derivative {
    defined,
    zero,  ///< The result is piecewise constant, so the backward walk ends here.
    none,  ///< Asking for it is an error.
    own,   ///< A loss node: its result is the gradient of its first source.
  };
  Derivative derivative = Derivative::defined;
  /// The kind of its gradient filters, if that is not its own kind and "Gradient".
  std::string gradient_kind = {};

  /// The leading sources that it computes on. The rest only lend a state or a size.
  size_t operands = 1;
  /// The first source's channel count, if weights fix it.
  std::optional<int64_t> source_channels = {};
  /// The first source has as many channels as the result.
  bool keeps_channels = false;
  /// The result is float32 in every graph: an index, a loss or a constant.
  bool full_precision = false;
  /// The result is shaped like a parameter, so a graph's image layout does not apply to it.
  bool is_weights = false;
  /// The names of its parameters in MPS's order, such as weights then bias. An optimizer updates the first `trained`.
  std::vector<std::string> parameters = {};
  size_t trained = 0;
};

/// What a filter is made from. Reading completes the description: defaults are filled in, weights put in MPS's order.
class Setup : public AttributeReader {
 public:
  explicit Setup(NodeDescription& description) : AttributeReader(description.attributes), description_(description) {}

  const std::string& kind() const { return description_.kind; }
  void expect_sources(size_t least, size_t most) const;
  void expect_sources(size_t count) const { expect_sources(count, count); }
  size_t source_count() const { return description_.sources.size(); }
  const NodeState& source(size_t index) const;
  /// Nothing is known where the node's padding policy could change it.
  KnownShape known(size_t index) const;

  std::optional<Parameter> parameter(const std::string& name);
  void set_parameter(const std::string& name, const Parameter& parameter);
  /// Removes a parameter that has done its work.
  std::optional<Tensor> take_parameter(const std::string& name);
  /// A parameter with one value for each channel, which starts at `fresh_value` if it was not given.
  /// Its length is checked against `channels`, or sets it.
  void per_channel(const std::string& name, std::optional<float> fresh_value, std::optional<int64_t>& channels);

  /// Throws if there is an attribute or a parameter that nothing asked for.
  void finish();

 private:
  NodeDescription& description_;
  std::set<std::string, std::less<>> known_parameters_;
};

/// Every kind of node, with the function that makes its filter. Each file in filters/ adds its own.
using Kinds = std::map<std::string, std::function<Filter(Setup&)>, std::less<>>;
const Kinds& kinds();

}  // namespace mpsnn
