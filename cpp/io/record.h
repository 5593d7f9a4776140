#pragma once

#include "core/attribute_reader.h"
#include "core/text.h"

namespace mpsnn::io {

/// The members of a JSON object, or an error that calls it `what`.
inline Attributes members_of(Attribute object, std::string_view what) {
  if (!object.as<Attributes>()) fail(what, " must be a JSON object, got ", object);
  return std::get<Attributes>(std::move(object.value));
}

/// A JSON object of a file, with the reader of its fields. Nested data is moved out, never copied.
class Record : public AttributeReader {
 public:
  Record(Attribute object, std::string_view what)
      : AttributeReader(fields_), fields_(members_of(std::move(object), what)) {}
  Record(const Record&) = delete;

  /// A field that is left out is empty.
  Attributes take_members(std::string_view key) { return has(key) ? members_of(take(key), key) : Attributes{}; }

  Attribute::List take_list(std::string_view key) {
    if (!has(key)) return {};
    list(key);
    return std::get<Attribute::List>(take(key).value);
  }

  Attribute take(std::string_view key) {
    get(key);
    return std::move(fields_.find(key)->second);
  }

 private:
  Attributes fields_;
};

}  // namespace mpsnn::io
