#include "bindings/bindings.h"
#include "core/text.h"

namespace mpsnn::python {
namespace {

constexpr int max_nesting = 32;

Attribute convert(py::handle value, const std::string& key, int depth) {
  if (depth > max_nesting) fail(key, " nests more than ", max_nesting, " deep");
  if (value.is_none()) return {};
  if (py::isinstance<py::bool_>(value)) return value.cast<bool>();
  if (py::isinstance<py::float_>(value)) return value.cast<double>();
  if (py::isinstance<py::str>(value)) return std::string(py::reinterpret_borrow<py::str>(value));
  if (py::isinstance<py::int_>(value)) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow) fail(key, " does not fit in 64 bits");
    return integer;
  }
  if (py::isinstance<py::dict>(value)) {
    Attributes members;
    for (const auto& [name, member] : py::reinterpret_borrow<py::dict>(value)) {
      if (!py::isinstance<py::str>(name)) throw py::type_error(text("the keys of ", key, " must be strings"));
      const std::string own = py::str(name);
      members[own] = convert(member, depth == 0 ? own : key, depth + 1);
    }
    return members;
  }
  if (py::isinstance<py::list>(value) || py::isinstance<py::tuple>(value)) {
    Attribute::List items;
    for (const py::handle item : value) items.push_back(convert(item, key, depth + 1));
    return items;
  }
  // NumPy's scalars and arrays.
  if (py::hasattr(value, "tolist")) return convert(value.attr("tolist")(), key, depth + 1);
  throw py::type_error(
      text(key, " must be a number, a string or a sequence of them, got ", Py_TYPE(value.ptr())->tp_name));
}

}  // namespace

Attribute to_attribute(py::handle value, const std::string& key) { return convert(value, key, 1); }

Attributes to_attributes(py::handle mapping) {
  if (!py::isinstance<py::dict>(mapping))
    throw py::type_error(text("expected a dict, got ", Py_TYPE(mapping.ptr())->tp_name));
  return std::get<Attributes>(convert(mapping, "the data", 0).value);
}

py::object to_python(const Attribute& attribute) {
  if (const auto* items = attribute.as<Attribute::List>()) {
    py::list list;
    for (const Attribute& item : *items) list.append(to_python(item));
    return list;
  }
  if (const auto* members = attribute.as<Attributes>()) {
    py::dict dict;
    for (const auto& [key, member] : *members) dict[py::str(key)] = to_python(member);
    return dict;
  }
  if (const auto* flag = attribute.as<bool>()) return py::bool_(*flag);
  if (const auto* integer = attribute.as<int64_t>()) return py::int_(*integer);
  if (const auto* number = attribute.as<double>()) return py::float_(*number);
  if (const auto* string = attribute.as<std::string>()) return py::str(*string);
  return py::none();
}

}  // namespace mpsnn::python
