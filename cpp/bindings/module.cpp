#include <pthread.h>

#include <thread>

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

// The GIL guards both.
int releases = 0;
std::optional<std::thread::id> exiting_thread;

void wait_for_releases() {
  exiting_thread = std::this_thread::get_id();
  while (releases > 0) {
    py::gil_scoped_release released;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

GilRelease::GilRelease() {
  if (exiting_thread && exiting_thread != std::this_thread::get_id()) {
    PyErr_SetNone(PyExc_SystemExit);
    throw py::error_already_set();
  }
  ++releases;
  state_ = PyEval_SaveThread();
}

GilRelease::~GilRelease() {
  PyEval_RestoreThread(state_);
  --releases;
}

std::shared_ptr<py::object> hold(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            py::gil_scoped_acquire acquired;
            delete held;
          }};
}

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(translate);
  set_warning_handler(warn_in_python);
  py::module_::import("atexit").attr("register")(py::cpp_function(wait_for_releases));
  pthread_atfork(nullptr, nullptr, [] { releases = 0; });
  bind_arrays(module);
  bind_padding(module);
  bind_nodes(module);
  bind_graph(module);
  bind_trainer(module);
  bind_files(module);
  bind_inspection(module);
}

}  // namespace mpsnn::python
