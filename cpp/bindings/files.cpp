#include <pybind11/stl/filesystem.h>

#include "bindings/padding.h"
#include "graph/network.h"
#include "io/model.h"

namespace mpsnn::python {
namespace {

using Path = std::filesystem::path;

/// Writes a file, or without a path, returns its bytes.
py::object write_model(const std::function<io::Container()>& describe, const std::optional<Path>& path) {
  if (path) {
    without_gil([&] { io::save(*path, describe()); });
    return py::none();
  }
  const io::Encoded encoded = without_gil([&] { return io::Encoded(describe()); });
  py::list pieces;
  for (const std::string_view piece : encoded.pieces()) pieces.append(py::memoryview::from_memory(piece));
  return py::bytes().attr("join")(pieces);
}

/// `decoders` holds a function for each allowed class name. Of `options`, only those given replace the file's.
LoadOptions to_load_options(const py::dict& options, const py::dict& decoders) {
  const GraphOptions given = to_options(options);
  LoadOptions chosen{given.device,   options.contains("format") ? std::optional(given.format) : std::nullopt,
                     given.threads,  options.contains("training") ? std::optional(given.training) : std::nullopt,
                     given.optimize, given.verify};
  for (const auto& entry : decoders) {
    chosen.allowed_classes[py::str(entry.first)] = [decode = entry.second](const Attributes& data) {
      py::gil_scoped_acquire acquired;
      return to_padding(decode(to_python(data)));
    };
  }
  return chosen;
}

/// `source` is a path, or a file's contents as bytes.
template <class Loaded>
Loaded read_model(Loaded (&build)(const io::Container&, const LoadOptions&), const py::object& source,
                  const py::dict& options, const py::dict& decoders) {
  const LoadOptions chosen = to_load_options(options, decoders);
  if (py::isinstance<py::bytes>(source)) {
    const io::ByteSource bytes = io::ByteSource::of_memory(source.cast<std::string_view>());
    return without_gil([&] { return build(io::read_container(bytes), chosen); });
  }
  const Path path = source.cast<Path>();
  return without_gil([&] { return io::load(path, build, chosen); });
}

template <class Owner>
py::list policies_of(const Owner& owner) {
  py::list policies;
  for (const Network::Node& node : owner.network()->nodes) {
    const auto& policy = node.description.padding;
    if (policy && !is_built_in(*policy)) policies.append(to_python(policy));
  }
  return policies;
}

void translate_file_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const std::filesystem::filesystem_error& error) {
    // OSError picks its subclass, such as FileNotFoundError, by the number.
    py::set_error(PyExc_OSError,
                  py::make_tuple(error.code().value(), error.code().message(), py::str(py::cast(error.path1()))));
  } catch (const Error& error) {
    // A message may quote a path, or bytes of a damaged file, that are not UTF-8.
    py::set_error(PyExc_ValueError, py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace"));
  }
}

}  // namespace

void bind_files(py::module_& module) {
  py::register_local_exception_translator(translate_file_error);
  module.def("write_graph", [](const Graph& graph, bool returns_tuple, const std::optional<Path>& path) {
    return write_model([&] { return io::describe(graph, returns_tuple); }, path);
  });
  module.def("write_trainer", [](const Trainer& trainer, const std::optional<Path>& path) {
    return write_model([&] { return io::describe(trainer); }, path);
  });
  module.def("read_graph", [](const py::object& source, const py::dict& options, const py::dict& decoders) {
    const io::LoadedGraph loaded = read_model(io::build_graph, source, options, decoders);
    return std::pair(loaded.graph, loaded.returns_tuple);
  });
  module.def("read_trainer", [](const py::object& source, const py::dict& options, const py::dict& decoders) {
    return read_model(io::build_trainer, source, options, decoders);
  });
  module.def("custom_policies", policies_of<Graph>);
  module.def("custom_policies", policies_of<Trainer>);
}

}  // namespace mpsnn::python
