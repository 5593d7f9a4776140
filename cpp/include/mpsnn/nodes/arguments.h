#pragma once

#include <type_traits>

#include "mpsnn/error.h"
#include "mpsnn/node.h"

// What the typed node classes share. Each only fills in a NodeDescription, which the library checks. Python's
// positional arguments are their parameters, and its keyword arguments the members of their options.

namespace mpsnn {

/// What a node's `padding` takes. Left out, it is MPS's default.
struct PaddingLike {
  std::shared_ptr<const Padding> policy;

  PaddingLike() = default;
  template <std::derived_from<Padding> Policy>
  PaddingLike(std::shared_ptr<Policy> policy) : policy(std::move(policy)) {}
  template <std::derived_from<Padding> Policy>
  PaddingLike(Policy policy) : policy(std::make_shared<Policy>(std::move(policy))) {}
  PaddingLike(PaddingMethod method) : policy(DefaultPadding::with_method(method)) {}
  /// "same" and "valid" mean what they do in TensorFlow, and "same_lower" what it does in ONNX.
  PaddingLike(const std::string& mode) : policy(AutoPadding::decode({{"mode", mode}})) {}
  PaddingLike(const char* mode) : PaddingLike(std::string(mode)) {}
  /// Pixels on both sides, as in PyTorch. ExplicitPadding takes unequal sides, ceil_mode and count_include_pad.
  PaddingLike(Pair pixels) : PaddingLike(ExplicitPadding(pixels, pixels)) {}
  PaddingLike(std::integral auto pixels) : PaddingLike(Pair(pixels)) {}
  PaddingLike(int64_t height, int64_t width) : PaddingLike(Pair(height, width)) {}

  operator std::shared_ptr<const Padding>() const { return policy; }
};

/// A number, or an expression such as "(x0[1] + 1) / 2", where x0 is the source and x1... are `sized_by`.
struct Size {
  Attribute value;

  Size(std::integral auto number) : value(number) {}
  Size(std::string expression) : value(std::move(expression)) {}
  Size(const char* expression) : value(expression) {}
};

/// The options of a node that has no others.
struct NodeOptions {
  std::string label = {};
};

/// The options of a node that works on each pixel. Its padding policy may shift and crop the source.
struct PointwiseOptions {
  PaddingLike padding = {};
  std::string label = {};
};

namespace detail {

/// A NodeDescription::kind, as a template argument.
template <size_t size>
struct Kind {
  char name[size];
  constexpr Kind(const char (&text)[size]) { std::copy_n(text, size, name); }
};

/// The base of the nodes that can be made from a source alone. They cannot be copied, because `SoftMaxNode(x)` would
/// then be a copy, not a new node, whenever x is a SoftMaxNode. Pass x.result_image(), or keep it as a FilterNode.
class SingleSourceNode : public FilterNode {
 public:
  SingleSourceNode(SingleSourceNode&&) = default;
  SingleSourceNode& operator=(SingleSourceNode&&) = default;

 protected:
  explicit SingleSourceNode(NodeDescription description) : FilterNode(std::move(description)) {}
};

/// An argument as plain data. One that was left out is null, which asks for the default.
template <class Value>
Attribute plain(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return static_cast<int>(value);
  } else if constexpr (std::same_as<Value, Size>) {
    return value.value;
  } else if constexpr (std::convertible_to<Value, Attribute>) {
    return value;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? plain(*value) : Attribute();
  } else {
    Attribute::List items;
    for (const auto& item : value) items.push_back(plain(item));
    return items;
  }
}

template <class Item>
Attribute unless_empty(const std::vector<Item>& items) {
  return items.empty() ? Attribute() : plain(items);
}

/// The parameters that were not left out.
inline Parameters given(std::initializer_list<std::pair<const char*, std::optional<Parameter>>> arguments) {
  Parameters parameters;
  for (const auto& [name, parameter] : arguments) {
    if (parameter) parameters.emplace(name, *parameter);
  }
  return parameters;
}

inline std::optional<Parameter> parameter_of(const FilterNode& node, const char* name) {
  const Parameters parameters = node.description().parameters;
  return parameters.contains(name) ? std::optional(parameters.at(name)) : std::nullopt;
}

inline std::vector<ImageNode> joined(const ImageNode& first, std::vector<ImageNode> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// Refuses an argument in the words that the library would use.
[[noreturn]] inline void refuse(const std::string& kind, const std::string& label, const std::string& reason) {
  throw Error(kind + "Node" + (label.empty() ? "" : " \"" + label + '"') + ": " + reason);
}

}  // namespace detail
}  // namespace mpsnn
