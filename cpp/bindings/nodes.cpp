#include <pybind11/numpy.h>

#include "bindings/padding.h"
#include "core/text.h"
#include "graph/node_state.h"

namespace mpsnn::python {
namespace {

FilterNode as_filter(const ImageNode& node) { return FilterNode(node.state()); }

std::vector<ImageNode> as_images(const std::vector<FilterNode>& filters) { return {filters.begin(), filters.end()}; }

ImageNode create(std::string kind, std::vector<ImageNode> sources, const py::dict& attributes, Parameters parameters,
                 const py::object& padding, std::string label) {
  NodeDescription description{std::move(kind),       std::move(sources),  {},
                              std::move(parameters), to_padding(padding), std::move(label)};
  try {
    description.attributes = blaming([&] { return node_name(description); }, [&] { return to_attributes(attributes); });
  } catch (const py::type_error& error) {
    throw py::type_error(text(node_name(description), ": ", error.what()));
  }
  return make_node(std::move(description));
}

std::vector<ImageNode> training_graph(const ImageNode& node, const std::optional<ImageNode>& gradient,
                                      const py::function& handler) {
  return as_images(as_filter(node).training_graph(
      gradient, [&](ImageNode made, const std::optional<FilterNode>& forward, ImageNode source, ImageNode incoming) {
        handler(made, std::optional<ImageNode>(forward), source, incoming);
      }));
}

void bind_parameter(py::module_& module) {
  py::class_<Parameter>(module, "Parameter")
      // It is copied at once, so it need not be aligned, as weights inside a file's bytes are not.
      .def(py::init([](const py::array_t<float, py::array::c_style>& array) {
        return Parameter(Tensor::borrow(static_cast<const py::array&>(array).data(),
                                        Shape(array.shape(), array.shape() + array.ndim())));
      }))
      .def("id", [](const Parameter& self) { return reinterpret_cast<uintptr_t>(self.state()); })
      .def("has_value", &Parameter::has_value)
      .def("shape", [](const Parameter& self) { return to_python(self.shape()); })
      .def("value", [](const Parameter& self) { return to_python(self.value(), false); })
      .def("assign", [](const Parameter& self, py::handle array) { self.assign(to_tensor(array)); });
  module.def("seed", seed);
}

}  // namespace

void bind_nodes(py::module_& module) {
  bind_parameter(module);
  using Self = const ImageNode&;
  py::class_<ImageNode>(module, "Node")
      .def(py::init(&create))
      .def("id", [](Self self) { return self.state()->id; })
      .def("name", [](Self self) { return node_name(self.state()->description); })
      .def("kind", [](Self self) { return self.state()->description.kind; })
      .def("sources", [](Self self) { return self.state()->description.sources; })
      .def("attributes", [](Self self) { return to_python(self.state()->description.attributes); })
      .def("parameters", [](Self self) { return self.state()->description.parameters; })
      .def("channels", &ImageNode::channels)
      .def("has_state", [](Self self) { return as_filter(self).result_state().has_value(); })
      .def("set_attribute", [](Self self, const std::string& key,
                               py::handle value) { as_filter(self).set_attribute(key, to_attribute(value, key)); })
      .def("padding", [](Self self) { return to_python(self.state()->padding_policy()); })
      .def("set_padding",
           [](Self self, const py::object& policy) { as_filter(self).set_padding_policy(to_padding(policy)); })
      .def_property("label", &ImageNode::label, &ImageNode::set_label)
      .def_property("stop_gradient", &ImageNode::stop_gradient, &ImageNode::set_stop_gradient)
      .def_property(
          "trainable", [](Self self) { return as_filter(self).trainable(); },
          [](Self self, bool trainable) { as_filter(self).set_trainable(trainable); })
      .def_property(
          "format", [](Self self) { return self.format() ? static_cast<int>(*self.format()) : 0; },
          [](Self self, int format) {
            self.set_format(format ? std::optional(static_cast<ChannelFormat>(format)) : std::nullopt);
          })
      .def("gradient_filter",
           [](Self self, Self gradient) -> ImageNode { return as_filter(self).gradient_filter(gradient); })
      .def("gradient_filters",
           [](Self self, Self gradient) { return as_images(as_filter(self).gradient_filters(gradient)); })
      .def("training_graph", training_graph);
  module.def("gradients", gradients);
}

}  // namespace mpsnn::python
