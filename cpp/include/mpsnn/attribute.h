#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "mpsnn/shape.h"

namespace mpsnn {

struct Attribute;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// Plain data, as in JSON. Nodes and padding policies take this form in a model file and on the way to Python.
struct Attribute {
  using List = std::vector<Attribute>;
  std::variant<std::monostate, bool, int64_t, double, std::string, List, Attributes> value;

  Attribute() = default;
  Attribute(bool flag) : value(flag) {}
  Attribute(std::integral auto integer) : value(static_cast<int64_t>(integer)) {}
  Attribute(std::floating_point auto number) : value(static_cast<double>(number)) {}
  Attribute(const char* text) : value(std::string(text)) {}
  Attribute(std::string text) : value(std::move(text)) {}
  Attribute(Pair pair) : value(List{pair.height, pair.width}) {}
  Attribute(List list) : value(std::move(list)) {}
  Attribute(Attributes members) : value(std::move(members)) {}

  /// The value if it has this type, otherwise null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool is_null() const { return as<std::monostate>() != nullptr; }
};

std::ostream& operator<<(std::ostream& stream, const Attribute& attribute);

}  // namespace mpsnn
