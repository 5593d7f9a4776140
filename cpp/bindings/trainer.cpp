#include "mpsnn/trainer.h"

#include "bindings/bindings.h"
#include "graph/network.h"

namespace mpsnn::python {
namespace {

/// Calls a member of the trainer on a batch, without the GIL.
template <auto Member>
auto on_batch(Trainer& trainer, const py::sequence& arrays) {
  const std::vector<Tensor> sources = to_sources(arrays, *trainer.network());
  return without_gil([&] { return (trainer.*Member)(sources); });
}

/// Uploads a batch now, and returns the function that makes its step.
py::cpp_function prepare_step(Trainer& trainer, const py::sequence& arrays) {
  const std::vector<Tensor> given = to_sources(arrays, *trainer.network());
  const std::vector<Tensor> sources = without_gil([&] { return trainer.upload(given); });
  return py::cpp_function([trainer, sources]() mutable { return without_gil([&] { return trainer.step(sources); }); });
}

py::tuple loss_and_gradients(Trainer& trainer, const py::sequence& arrays) {
  const Gradients found = on_batch<&Trainer::gradients>(trainer, arrays);
  py::list values;
  for (const Tensor& value : found.values) values.append(to_python(value));
  return py::make_tuple(found.loss, values);
}

void apply(Trainer& trainer, const py::sequence& arrays) {
  std::vector<Tensor> values;
  for (const py::object array : arrays) values.push_back(to_tensor(array));
  without_gil([&] { trainer.apply(values); });
}

}  // namespace

void bind_trainer(py::module_& module) {
  using Self = const Trainer&;
  // These wait for a step on another thread, which may need the GIL to finish.
  const auto released = py::call_guard<GilRelease>();
  module.def("checked_optimizer",
             [](const py::dict& data) { return to_python(encode(decode_optimizer(to_attributes(data)))); });

  py::class_<Trainer>(module, "Trainer")
      .def(py::init([](const std::vector<ImageNode>& losses, const std::vector<ImageNode>& sources,
                       const py::dict& optimizer, const py::dict& options) {
        return Trainer(losses, decode_optimizer(to_attributes(optimizer)), to_options(options), sources);
      }))
      .def("step", on_batch<&Trainer::step>)
      .def("prepare_step", prepare_step)
      .def("evaluate", on_batch<&Trainer::evaluate>)
      .def("profile", on_batch<&Trainer::profile>)
      .def("gradients", loss_and_gradients)
      .def("apply", apply)
      .def("optimizer", [](Self self) { return to_python(without_gil([&] { return encode(self.optimizer()); })); })
      .def("learning_rate", &Trainer::learning_rate, released)
      .def("set_learning_rate", &Trainer::set_learning_rate, released)
      .def("step_count", &Trainer::step_count, released)
      .def("sources", &Trainer::sources)
      .def("source_labels", [](Self self) { return self.network()->source_labels(); })
      .def("is_ordered", [](Self self) { return self.network()->is_ordered; })
      .def("nodes", [](Self self) { return Network::handles(self.network()->filters()); })
      .def("losses", [](Self self) { return self.network()->result_handles(); })
      .def("parameters", &Trainer::parameters, py::return_value_policy::copy)
      .def("options", [](Self self) { return to_python(self.options()); })
      .def("device", &Trainer::device);
}

}  // namespace mpsnn::python
