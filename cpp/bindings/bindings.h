#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "mpsnn/graph.h"

namespace mpsnn::python {

namespace py = pybind11;

void bind_arrays(py::module_& module);
void bind_padding(py::module_& module);
void bind_nodes(py::module_& module);
void bind_graph(py::module_& module);
void bind_trainer(py::module_& module);
void bind_files(py::module_& module);
void bind_inspection(py::module_& module);

/// Holds a Python object for C++ code, which may let go of it on any thread.
std::shared_ptr<py::object> hold(py::object object);

// attributes.cpp
Attributes to_attributes(py::handle mapping);
Attribute to_attribute(py::handle value, const std::string& key);
py::object to_python(const Attribute& attribute);

// arrays.cpp
Shape to_shape(const std::vector<int64_t>& sizes);
py::tuple to_python(const Shape& shape);
/// Borrows a dense, aligned array of float32, float16, or uint8 and uint16 as unorm, and keeps it alive.
Tensor to_tensor(py::handle array);
/// Borrows each source, after one conversion if it is not yet in a form that the core reads.
std::vector<Tensor> to_sources(const py::sequence& objects, const Network& network);
/// An array that shares the tensor's memory and keeps it alive.
py::object to_python(const Tensor& tensor, bool writable = true);

// graph.cpp
GraphOptions to_options(const py::dict& options);
py::dict to_python(const GraphOptions& options);
std::vector<Shape> to_shapes(const std::vector<std::vector<int64_t>>& shapes);

/// Lets other Python threads run during its life.
///
/// A daemon thread that asks for the GIL back from a finalizing interpreter is ended on the spot, and that aborts
/// the process from inside C++. So exit waits for every release that is under way, and a later one ends its thread
/// with SystemExit.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  ~GilRelease();

 private:
  PyThreadState* state_ = nullptr;
};

/// Runs `work` while other Python threads do too.
template <class Work>
auto without_gil(const Work& work) {
  const GilRelease released;
  return work();
}

}  // namespace mpsnn::python
