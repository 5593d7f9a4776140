#pragma once

#include <functional>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "mpsnn/node.h"

namespace mpsnn {

struct GraphOptions {
  static constexpr int max_threads = 1024;

  /// "auto", "mps", "cuda" or "cpu".
  std::string device = "auto";
  /// How computed images are stored: float32, float16 or bfloat16. Sums are kept in float32.
  ChannelFormat format = ChannelFormat::float32;
  /// CPU threads. Zero means the cores that this process may use.
  int threads = 0;
  /// Turns on dropout and batch statistics.
  bool training = false;
  /// Off, every step runs by itself, with no folding, fusion or Winograd.
  bool optimize = true;
  /// Checks the MPS device against the CPU on first use.
  bool verify = true;
};

/// The devices that can run here, in the order that "auto" prefers.
std::vector<std::string> available_devices();
/// The CPU device's instruction sets that can run here, fastest first. MPSNN_ISA forces one.
std::vector<std::string> instruction_sets();

/// One step of a compiled graph.
struct StepReport {
  /// What it does, such as "convolution+add+relu".
  std::string kind;
  /// How the device does it, such as "winograd F(4x4, 3x3)". May be empty.
  std::string algorithm;
  /// The nodes that it serves, as positions in Graph::nodes().
  std::vector<size_t> nodes;
  Shape shape;
  /// Floating-point operations, with a convolution counted as direct.
  double operations = 0;
  /// Filled in by Graph::profile().
  double seconds = 0;
};

/// A run that has been handed to its device. It keeps its sources alive.
class PendingRun {
 public:
  explicit PendingRun(std::function<std::vector<Tensor>()> finish) : finish_(std::move(finish)) {}
  /// Blocks until the results are ready. Call it once, on any thread.
  std::vector<Tensor> wait() { return finish_(); }

 private:
  std::function<std::vector<Tensor>()> finish_;
};

class Network;

/// MPSNNGraph. It snapshots everything about its nodes but their weights, takes sources of any size, and keeps
/// what it compiled for the most recent shapes. Threads can share it, and copies of the handle share it too.
class Graph {
 public:
  /// Without `sources`, they are in the order in which they were made.
  explicit Graph(const std::vector<ImageNode>& results, const GraphOptions& options = {},
                 const std::vector<ImageNode>& sources = {});
  explicit Graph(const ImageNode& result, const GraphOptions& options = {});
  Graph(std::shared_ptr<const Network> network, const GraphOptions& options);

  /// Borrows the sources. Writes into `out`, one tensor for each result, if it is given.
  std::vector<Tensor> run(std::span<const Tensor> sources, std::span<const Tensor> out = {}) const;
  /// For a graph with one source and one result.
  Tensor operator()(const Tensor& source) const;

  /// Checks and compiles on this thread, and starts the run if the device works by itself.
  PendingRun submit(std::vector<Tensor> sources) const;
  /// Runs complete in order. Blocks while max_runs_in_flight are unfinished.
  std::shared_future<std::vector<Tensor>> execute_async(std::vector<Tensor> sources, bool copy = true) const;
  static constexpr size_t max_runs_in_flight = 4;

  std::vector<Shape> result_shapes(std::span<const Shape> sources) const;
  /// What runs for sources of these shapes.
  std::vector<StepReport> steps(std::span<const Shape> sources) const;
  /// steps(), with the time that each took in one run.
  std::vector<StepReport> profile(std::span<const Tensor> sources) const;

  /// The filters, each after its sources.
  std::vector<FilterNode> nodes() const;
  std::vector<ImageNode> sources() const;
  std::vector<ImageNode> results() const;
  /// The weights and statistics of the filters, each once.
  std::vector<Parameter> parameters() const;
  /// The one source or filter with this label.
  ImageNode operator[](const std::string& label) const;

  const GraphOptions& options() const;
  /// The device in use.
  std::string device() const;
  /// A graph over new nodes with their own weights.
  Graph copy() const { return copy(options()); }
  Graph copy(const GraphOptions& options) const;
  /// Writes a model file, which mpsnn::load() reads. A failure leaves the file that was there whole.
  void save(const std::string& path) const;

  const std::shared_ptr<const Network>& network() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace mpsnn
