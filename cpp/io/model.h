#pragma once

#include "core/text.h"
#include "io/container.h"
#include "mpsnn/trainer.h"

// The inner layer of a model file: graphs and trainers as JSON over named tensors. docs/files.md defines it.

namespace mpsnn::io {

/// `returns_tuple` is for Python, where a list of one result and the result itself make different graphs.
Container describe(const Graph& graph, bool returns_tuple);
Container describe(const Trainer& trainer);
void save(const std::string& path, Container container);

struct LoadedGraph {
  Graph graph;
  bool returns_tuple;
};

LoadedGraph build_graph(const Container& container, const LoadOptions& options);
Trainer build_trainer(const Container& container, const LoadOptions& options);

/// Reads a file with build_graph or build_trainer, and names it in any error.
template <class Loaded>
Loaded load(const std::string& path, Loaded (&build)(const Container&, const LoadOptions&),
            const LoadOptions& options) {
  return blaming([&] { return path; }, [&] { return build(read_container(ByteSource::of_file(path)), options); });
}

}  // namespace mpsnn::io
