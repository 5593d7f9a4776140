#include <ranges>

#include "bindings/bindings.h"
#include "graph/resolver.h"

namespace mpsnn::python {
namespace {

struct NodeReport {
  Shape shape;
  std::optional<Window> window;
  double operations = 0;
};

std::vector<NodeReport> report_filters(const Graph& graph, const std::vector<Shape>& shapes) {
  const Network& network = *graph.network();
  std::vector<TensorType> types;
  for (const Shape& shape : shapes) types.push_back({shape});
  Resolver resolver(network, types, graph.options().format, graph.options().training);
  const Program& program = resolver.builder.program();

  std::vector<NodeReport> reports;
  std::vector<bool> is_needed(program.values.size());
  for (size_t index = network.source_count; index < network.nodes.size(); ++index) {
    const ResolvedNode& node = resolver.node(index);
    reports.push_back({node.result.shape(), node.window});
    is_needed[node.result.id] = true;
  }
  // Storing a result in another format leaves its float32 step behind, unread.
  for (const Step& step : std::views::reverse(program.steps)) {
    if (std::ranges::none_of(step.outputs, [&](ValueId output) { return is_needed[output]; })) continue;
    for (const ValueId input : step.inputs) is_needed[input] = true;
    if (!step.nodes.empty() && !step.op.as<Alias>()) reports[step.nodes[0]].operations += program.operations(step);
  }
  return reports;
}

}  // namespace

void bind_inspection(py::module_& module) {
  py::class_<WindowAxis>(module, "WindowAxis")
      .def_readonly("source", &WindowAxis::source)
      .def_readonly("result", &WindowAxis::result)
      .def_readonly("taps", &WindowAxis::taps)
      .def_readonly("stride", &WindowAxis::stride)
      .def_readonly("dilation", &WindowAxis::dilation)
      .def_readonly("before", &WindowAxis::before)
      .def_readonly("counted_before", &WindowAxis::counted_before)
      .def_readonly("counted_after", &WindowAxis::counted_after)
      .def_property_readonly("after", &WindowAxis::after)
      .def_property_readonly("extent", &WindowAxis::extent);

  py::class_<NodeReport>(module, "NodeReport")
      .def_property_readonly("shape", [](const NodeReport& self) { return to_python(self.shape); })
      .def_property_readonly("window",
                             [](const NodeReport& self) {
                               return self.window ? std::optional(std::pair(self.window->rows, self.window->columns))
                                                  : std::nullopt;
                             })
      .def_readonly("operations", &NodeReport::operations);

  module.def("report_filters", [](const Graph& graph, const std::vector<std::vector<int64_t>>& shapes) {
    return report_filters(graph, to_shapes(shapes));
  });
}

}  // namespace mpsnn::python
