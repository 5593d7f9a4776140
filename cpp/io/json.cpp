#include "io/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace mpsnn::io {
namespace {

using Json = nlohmann::json;

constexpr const char* float_key = "$float";

void check_nesting(size_t depth) {
  if (depth > max_json_nesting) fail("the data nests more than ", max_json_nesting, " deep");
}

/// `depth` counts the lists and mappings around a value.
struct Writer {
  size_t depth = 0;

  Json operator()(std::monostate) const { return nullptr; }
  Json operator()(const auto& scalar) const { return scalar; }

  Json operator()(double number) const {
    if (std::isfinite(number)) return number;
    check_nesting(depth + 1);
    Json tagged;
    tagged[float_key] = std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
    return tagged;
  }

  Json operator()(const Attribute::List& items) const {
    Json array = Json::array();
    const Writer inner = nested();
    for (const Attribute& item : items) array.push_back(std::visit(inner, item.value));
    return array;
  }

  Json operator()(const Attributes& members) const {
    Json object = Json::object();
    const Writer inner = nested();
    for (const auto& [key, member] : members) {
      object[key.starts_with('$') ? '$' + key : key] = std::visit(inner, member.value);
    }
    return object;
  }

  Writer nested() const {
    check_nesting(depth + 1);
    return {depth + 1};
  }
};

/// Builds attributes from the parser's events, so that deep nesting is refused before it costs anything.
class Reader {
 public:
  Attribute result;

  bool null() { return add({}); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(int64_t integer) { return add(integer); }
  bool number_unsigned(uint64_t integer) {
    if (integer > INT64_MAX) fail("the integer ", integer, " does not fit in 64 bits");
    return add(integer);
  }
  bool number_float(double number, const std::string&) { return add(number); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_array(size_t) { return open(Attribute::List{}); }
  bool start_object(size_t) { return open(Attributes{}); }
  bool key(std::string& name) {
    open_.back().key = std::move(name);
    return true;
  }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool parse_error(size_t position, const std::string&, const Json::exception&) {
    fail("invalid JSON at byte ", position);
  }

 private:
  struct Open {
    Attribute value;
    /// In a mapping, the key of the value that comes next.
    std::string key = {};
  };

  bool open(Attribute container) {
    check_nesting(open_.size() + 1);
    open_.push_back({std::move(container)});
    return true;
  }

  bool close() {
    Attribute finished = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(finished));
  }

  bool add(Attribute value) {
    if (open_.empty()) {
      result = std::move(value);
      return true;
    }
    auto& [parent, key] = open_.back();
    auto* members = std::get_if<Attributes>(&parent.value);
    if (auto* items = std::get_if<Attribute::List>(&parent.value)) {
      items->push_back(std::move(value));
    } else if (!members || (key == float_key && !members->empty())) {
      fail(float_key, " must be the only key of its object");
    } else if (key == float_key) {
      parent = non_finite(value);
    } else if (!members->emplace(key.substr(key.starts_with('$')), std::move(value)).second) {
      fail("the key \"", key, "\" appears twice");
    }
    return true;
  }

  static double non_finite(const Attribute& name) {
    const std::string_view word = name.as<std::string>() ? *name.as<std::string>() : std::string_view();
    if (word != "inf" && word != "-inf" && word != "nan") fail(float_key, " must be inf, -inf or nan, got ", name);
    return word == "nan" ? NAN : word == "inf" ? INFINITY : -INFINITY;
  }

  std::vector<Open> open_;
};

}  // namespace

std::string to_json(const Attributes& data) {
  try {
    return Writer{}(data).dump();
  } catch (const Json::type_error&) {
    fail("labels and other text must be UTF-8");
  }
}

Attributes from_json(std::string_view text) {
  Reader reader;
  Json::sax_parse(text, &reader);
  if (!reader.result.as<Attributes>()) fail("expected a JSON object");
  return std::get<Attributes>(std::move(reader.result.value));
}

}  // namespace mpsnn::io
