#include "bindings/bindings.h"
#include "core/attribute_reader.h"
#include "core/text.h"
#include "graph/network.h"

namespace mpsnn::python {
namespace {

py::tuple to_results(const std::vector<Tensor>& tensors) {
  py::tuple results(tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) results[index] = to_python(tensors[index]);
  return results;
}

py::tuple run(const Graph& graph, const py::sequence& arrays) {
  const std::vector<Tensor> sources = to_sources(arrays, *graph.network());
  return to_results(without_gil([&] { return graph.run(sources); }));
}

void run_into(const Graph& graph, const py::sequence& arrays, const py::sequence& out) {
  const std::vector<Tensor> sources = to_sources(arrays, *graph.network());
  std::vector<Tensor> results;
  for (const py::object array : out) results.push_back(to_tensor(array));
  without_gil([&] { graph.run(sources, results); });
}

PendingRun submit(const Graph& graph, const py::sequence& arrays, bool copy) {
  std::vector<Tensor> sources = to_sources(arrays, *graph.network());
  return without_gil([&] {
    if (copy) std::ranges::transform(sources, sources.begin(), &Tensor::clone_within);
    return graph.submit(std::move(sources));
  });
}

}  // namespace

GraphOptions to_options(const py::dict& options) {
  Attributes data = to_attributes(options);
  AttributeReader read(data);
  const GraphOptions defaults;
  return {
      .device = read.string("device", defaults.device),
      .format = static_cast<ChannelFormat>(read.integer("format", static_cast<int>(defaults.format))),
      .threads = read.has("threads") ? static_cast<int>(read.integer("threads", {}, 1, GraphOptions::max_threads)) : 0,
      .training = read.flag("training", defaults.training),
      .optimize = read.flag("optimize", defaults.optimize),
      .verify = read.flag("verify", defaults.verify)};
}

py::dict to_python(const GraphOptions& options) {
  return to_python(Attributes{{"device", options.device},
                              {"format", std::string(name(options.format))},
                              {"threads", options.threads ? Attribute(options.threads) : Attribute()},
                              {"training", options.training},
                              {"optimize", options.optimize},
                              {"verify", options.verify}});
}

std::vector<Shape> to_shapes(const std::vector<std::vector<int64_t>>& shapes) {
  std::vector<Shape> converted;
  std::ranges::transform(shapes, std::back_inserter(converted), to_shape);
  return converted;
}

void bind_graph(py::module_& module) {
  using Self = const Graph&;
  using ShapeLists = const std::vector<std::vector<int64_t>>&;
  module.def("available_devices", available_devices);
  module.def("instruction_sets", instruction_sets);
  module.attr("max_runs_in_flight") = Graph::max_runs_in_flight;

  py::class_<StepReport>(module, "StepReport")
      .def_readonly("kind", &StepReport::kind)
      .def_readonly("algorithm", &StepReport::algorithm)
      .def_readonly("nodes", &StepReport::nodes)
      .def_property_readonly("shape", [](const StepReport& self) { return to_python(self.shape); })
      .def_readonly("operations", &StepReport::operations)
      .def_readonly("seconds", &StepReport::seconds);

  py::class_<PendingRun>(module, "PendingRun").def("wait", [](PendingRun& self) {
    return to_results(without_gil([&] { return self.wait(); }));
  });

  py::class_<Graph>(module, "Graph")
      .def(py::init([](const std::vector<ImageNode>& results, const std::vector<ImageNode>& sources,
                       const py::dict& options) { return Graph(results, to_options(options), sources); }))
      .def("run", run)
      .def("run_into", run_into)
      .def("submit", submit)
      .def("result_shapes",
           [](Self self, ShapeLists shapes) {
             py::list results;
             for (const Shape& shape : self.result_shapes(to_shapes(shapes))) results.append(to_python(shape));
             return results;
           })
      .def(
          "steps", [](Self self, ShapeLists shapes) { return self.steps(to_shapes(shapes)); },
          py::call_guard<GilRelease>())
      .def("profile",
           [](Self self, const py::sequence& arrays) {
             const std::vector<Tensor> sources = to_sources(arrays, *self.network());
             return without_gil([&] { return self.profile(sources); });
           })
      .def("nodes", [](Self self) { return Network::handles(self.network()->filters()); })
      .def("sources", &Graph::sources)
      .def("source_labels", [](Self self) { return self.network()->source_labels(); })
      .def("source_channels",
           [](Self self) {
             py::list counts;
             for (const Network::Node& source : self.network()->sources()) counts.append(source.declared.channels);
             return counts;
           })
      .def("is_ordered", [](Self self) { return self.network()->is_ordered; })
      .def("results", &Graph::results)
      .def("parameters", &Graph::parameters)
      .def("find", &Graph::operator[])
      .def("options", [](Self self) { return to_python(self.options()); })
      .def("device", &Graph::device)
      .def("copy", [](Self self, const py::dict& options) { return self.copy(to_options(options)); });
}

}  // namespace mpsnn::python
