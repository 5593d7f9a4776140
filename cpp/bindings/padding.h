#pragma once

#include "bindings/bindings.h"

namespace mpsnn::python {

/// What Python holds of a policy that the library defines.
struct BuiltInPadding {
  std::shared_ptr<const Padding> policy;
};

/// None, a BuiltInPadding, or an instance of a subclass of mpsnn.Padding.
std::shared_ptr<const Padding> to_padding(const py::object& policy);
py::object to_python(const std::shared_ptr<const Padding>& policy);

}  // namespace mpsnn::python
