#include "core/attribute_reader.h"

#include <cmath>

#include "core/text.h"

namespace mpsnn {
namespace {

std::optional<double> as_number(const Attribute& attribute) {
  if (const auto* integer = attribute.as<int64_t>()) return static_cast<double>(*integer);
  const auto* number = attribute.as<double>();
  return number && !std::isnan(*number) ? std::optional(*number) : std::nullopt;
}

bool is_integer_in(const Attribute& attribute, int64_t least, int64_t most) {
  const auto* integer = attribute.as<int64_t>();
  return integer && least <= *integer && *integer <= most;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Attribute& attribute) {
  if (const auto* flag = attribute.as<bool>()) return stream << (*flag ? "true" : "false");
  if (const auto* integer = attribute.as<int64_t>()) return stream << *integer;
  if (const auto* number = attribute.as<double>()) {
    return stream << *number << (std::abs(*number) < 1e6 && *number == std::floor(*number) ? ".0" : "");
  }
  if (const auto* string = attribute.as<std::string>()) return stream << '"' << *string << '"';
  if (const auto* list = attribute.as<Attribute::List>()) return stream << '(' << join(*list) << ')';
  return stream << (attribute.is_null() ? "nothing" : "a mapping");
}

bool AttributeReader::has(std::string_view key) {
  asked_.emplace(key);
  const auto found = attributes_.find(key);
  return found != attributes_.end() && !found->second.is_null();
}

void AttributeReader::set(std::string_view key, Attribute value) {
  asked_.emplace(key);
  attributes_.insert_or_assign(std::string(key), std::move(value));
}

void AttributeReader::erase(std::string_view key) { attributes_.erase(std::string(key)); }

Attribute& AttributeReader::find(std::string_view key, std::optional<Attribute> fallback) {
  if (!has(key)) {
    if (!fallback) fail(key, " is required");
    set(key, std::move(*fallback));
  }
  return attributes_.find(key)->second;
}

bool AttributeReader::flag(std::string_view key, bool fallback) {
  Attribute& attribute = find(key, fallback);
  if (is_integer_in(attribute, 0, 1)) attribute = *attribute.as<int64_t>() == 1;
  if (!attribute.as<bool>()) fail(key, " must be true or false, got ", attribute);
  return *attribute.as<bool>();
}

double AttributeReader::number(std::string_view key, std::optional<double> fallback) {
  Attribute& attribute = find(key, fallback);
  const auto number = as_number(attribute);
  if (!number) fail(key, " must be a number, got ", attribute);
  attribute = *number;
  return *number;
}

double AttributeReader::number_in(std::string_view key, std::optional<double> fallback, double least, double most) {
  const double value = number(key, fallback);
  if (value < least || value > most) fail(key, " must be from ", least, " to ", most, ", got ", value);
  return value;
}

int64_t AttributeReader::integer(std::string_view key, std::optional<int64_t> fallback, int64_t least, int64_t most) {
  const Attribute& attribute = find(key, fallback);
  if (!is_integer_in(attribute, least, most)) {
    fail(key, " must be an integer from ", least, " to ", most, ", got ", attribute);
  }
  return *attribute.as<int64_t>();
}

std::optional<int64_t> AttributeReader::optional_integer(std::string_view key, int64_t least) {
  return has(key) ? std::optional(integer(key, {}, least)) : std::nullopt;
}

Pair AttributeReader::pair(std::string_view key, std::optional<Pair> fallback, int64_t least) {
  Attribute& attribute = find(key, fallback);
  const auto* list = attribute.as<Attribute::List>();
  const bool is_pair = list && list->size() == 2;
  const Attribute& height = is_pair ? list->front() : attribute;
  const Attribute& width = is_pair ? list->back() : attribute;
  if (!is_integer_in(height, least, max_extent) || !is_integer_in(width, least, max_extent)) {
    fail(key, " must be an integer from ", least, " to ", max_extent, ", or a (height, width) pair of them, got ",
         attribute);
  }
  const Pair pair(*height.as<int64_t>(), *width.as<int64_t>());
  attribute = pair;
  return pair;
}

std::string AttributeReader::string(std::string_view key, std::optional<std::string> fallback) {
  const Attribute& attribute = find(key, std::move(fallback));
  if (!attribute.as<std::string>()) fail(key, " must be a string, got ", attribute);
  return *attribute.as<std::string>();
}

const Attribute::List& AttributeReader::list(std::string_view key) {
  const Attribute& attribute = get(key);
  if (!attribute.as<Attribute::List>()) fail(key, " must be a sequence, got ", attribute);
  return *attribute.as<Attribute::List>();
}

std::vector<double> AttributeReader::numbers(std::string_view key) {
  std::vector<double> numbers;
  for (const Attribute& item : list(key)) {
    const auto number = as_number(item);
    if (!number) fail(key, " must hold numbers, got ", item);
    numbers.push_back(*number);
  }
  return numbers;
}

Shape AttributeReader::integers(std::string_view key, int64_t least) {
  Shape integers;
  for (const Attribute& item : list(key)) {
    if (!is_integer_in(item, least, Shape::max_elements)) {
      fail(key, " must hold integers from ", least, " to ", Shape::max_elements, ", got ", item);
    }
    integers.push_back(*item.as<int64_t>());
  }
  return integers;
}

size_t AttributeReader::choice_index(std::string_view key, std::span<const std::string_view> names,
                                     std::optional<size_t> fallback) {
  Attribute& attribute = find(key, fallback);
  size_t index = names.size();
  if (is_integer_in(attribute, 0, std::ssize(names) - 1)) index = *attribute.as<int64_t>();
  if (const auto* name = attribute.as<std::string>()) index = std::ranges::find(names, *name) - names.begin();
  if (index == names.size()) fail(key, " must be one of ", join(names), "; got ", attribute);
  attribute = std::string(names[index]);
  return index;
}

void AttributeReader::finish() {
  std::erase_if(attributes_, [](const auto& entry) { return entry.second.is_null(); });
  for (const auto& [key, value] : attributes_) {
    if (!asked_.contains(key)) fail("has no property ", key, ", got ", key, "=", value);
  }
}

}  // namespace mpsnn
