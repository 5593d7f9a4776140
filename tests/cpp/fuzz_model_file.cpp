// A libFuzzer target for the model-file reader. docs/files.md says how to run it.
//
// Hardly any mutated file keeps its checksum, so an input that starts with a brace is taken as the JSON inside one.

#include <cstdlib>

#include "io/model.h"

namespace mpsnn::io {
namespace {

std::string bytes_of(Container container) {
  const Encoded encoded(std::move(container));
  std::string bytes;
  for (const std::string_view piece : encoded.pieces()) bytes += piece;
  return bytes;
}

/// Stands in for any custom policy.
struct Opaque final : Padding {
  explicit Opaque(Attributes data) : data(std::move(data)) {}
  std::string class_name() const override { return "Shift"; }
  Attributes encode() const override { return data; }
  Attributes data;
};

const LoadOptions options{.device = "cpu",
                          .threads = 1,
                          .allowed_classes = {{"Shift", [](auto& data) { return std::make_shared<Opaque>(data); }}}};

/// Refusing is right. Crashing, hanging and throwing anything else are not.
template <class Action>
void unless_refused(const Action& action) {
  try {
    action();
  } catch (const Error&) {
  } catch (const OutOfMemory&) {
  }
}

void check(std::string_view input) {
  // The tensors that the seeds name.
  static const auto tensors = [] {
    auto all = read_container(ByteSource::of_file(SAVED_FILES "/version1.mpsnn")).tensors;
    all.merge(read_container(ByteSource::of_file(SAVED_FILES "/version1_checkpoint.mpsnn")).tensors);
    return all;
  }();
  const Container container =
      input.starts_with('{') ? Container{std::string(input), tensors} : read_container(ByteSource::of_memory(input));

  std::optional<Graph> graph;
  unless_refused([&] { build_trainer(container, options); });
  unless_refused([&] { graph = build_graph(container, options).graph; });
  if (!graph) return;
  graph->result_shapes(std::vector(graph->sources().size(), Shape{1, 6, 6, 4}));

  // What loads and resolves must save, and load again as the same graph.
  try {
    const std::string saved = bytes_of(describe(*graph, true));
    const Graph again = build_graph(read_container(ByteSource::of_memory(saved)), options).graph;
    if (bytes_of(describe(again, true)) != saved) std::abort();
  } catch (const Error&) {
    std::terminate();
  }
}

}  // namespace
}  // namespace mpsnn::io

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  mpsnn::io::unless_refused([&] { mpsnn::io::check({data, size}); });
  return 0;
}
