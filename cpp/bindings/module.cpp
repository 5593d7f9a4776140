#include "bindings/bindings.h"
#include "mpsnn/error.h"

namespace mpsnn::python {
namespace {

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const OutOfMemory& error) {
    py::set_error(PyExc_MemoryError, error.what());
  } catch (const NotFinite& error) {
    py::set_error(PyExc_FloatingPointError, error.what());
  }
}

void warn_in_python(const std::string& message) {
  py::gil_scoped_acquire acquired;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 2) != 0) throw py::error_already_set();
}

}  // namespace

std::shared_ptr<py::object> hold(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            py::gil_scoped_acquire acquired;
            delete held;
          }};
}

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(translate);
  set_warning_handler(warn_in_python);
  bind_arrays(module);
  bind_padding(module);
  bind_nodes(module);
  bind_graph(module);
  bind_trainer(module);
  bind_files(module);
  bind_inspection(module);
}

}  // namespace mpsnn::python
