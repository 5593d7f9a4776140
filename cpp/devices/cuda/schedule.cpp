#include "devices/cuda/schedule.h"

#include <cmath>
#include <cstring>

#include "core/integers.h"

namespace mpsnn::cuda {
namespace {

/// For each task, the earlier ones that it must wait for, without those that follow from the others.
std::vector<std::vector<size_t>> find_dependencies(std::span<const Task> tasks) {
  // Each task simply waits for all that lie further back than this, which keeps the search linear.
  constexpr size_t horizon = 2048;
  std::vector<std::vector<size_t>> dependencies(tasks.size());
  for (size_t index = 0; index < tasks.size(); ++index) {
    const Task& task = tasks[index];
    const size_t barrier = index == 0 ? 0 : (index - 1) / horizon * horizon;
    std::vector<bool> is_awaited(index - barrier);
    for (size_t earlier = index; earlier-- > barrier;) {
      const Task& other = tasks[earlier];
      if (!is_awaited[earlier - barrier]) {
        const bool is_fence = index % horizon == 0 || (earlier == barrier && barrier > 0);
        if (!is_fence && !overlap(task.reads, other.writes) && !overlap(task.writes, other.writes) &&
            !overlap(task.writes, other.reads)) {
          continue;
        }
        dependencies[index].push_back(earlier);
      }
      for (const size_t before : dependencies[earlier]) {
        if (before >= barrier) is_awaited[before - barrier] = true;
      }
    }
  }
  return dependencies;
}

void capture(std::span<const Task> tasks, CUstream stream) {
  const auto dependencies = find_dependencies(tasks);
  std::vector<std::vector<CUgraphNode>> last_nodes;
  for (size_t index = 0; index < tasks.size(); ++index) {
    std::vector<CUgraphNode> awaited;
    for (const size_t earlier : dependencies[index]) {
      awaited.insert(awaited.end(), last_nodes[earlier].begin(), last_nodes[earlier].end());
    }
    check(api().cuStreamUpdateCaptureDependencies(stream, awaited.data(), nullptr, awaited.size(),
                                                  CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    tasks[index].launch(stream);
    CUstreamCaptureStatus status;
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    check(api().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count));
    last_nodes.emplace_back(nodes, nodes + count);
  }
  // A capture must end behind all of its branches.
  for (const auto& awaited : dependencies) {
    for (const size_t earlier : awaited) last_nodes[earlier].clear();
  }
  for (auto& ends : last_nodes) {
    if (ends.empty()) continue;
    check(api().cuStreamUpdateCaptureDependencies(stream, ends.data(), nullptr, ends.size(),
                                                  CU_STREAM_ADD_CAPTURE_DEPENDENCIES));
  }
}

Array array_at(const Memory& memory, const Shape& shape, ChannelFormat format) {
  return Array{address_of(memory.get()), {}, format, 1, address_of(memory.get())}.reshaped(shape);
}

}  // namespace

Shape Array::strides() const {
  if (shape.rank() == 0) return {};
  return shape.with(-1, pitch).strides();
}

bool Array::is_aligned(int64_t width) const {
  return position % std::min<int64_t>(width * element_size(format), base_alignment) == 0;
}

int64_t Array::vector_width() const {
  int64_t width = 8;
  while (channels() % width != 0 || pitch % width != 0 || !is_aligned(width)) width /= 2;
  return width;
}

Array Array::reshaped(const Shape& other) const {
  Array array = *this;
  array.shape = other;
  array.pitch = array.channels();
  return array;
}

bool overlap(const std::vector<Array>& first, const std::vector<Array>& second) {
  for (const Array& one : first) {
    for (const Array& other : second) {
      if (one.position < other.position + other.bytes() && other.position < one.position + one.bytes()) return true;
    }
  }
  return false;
}

Recording::Recording(std::span<const Task> tasks) {
  std::lock_guard lock(gpu().capture_mutex);
  const CUstream stream = gpu().capture;
  CUgraph graph = nullptr;
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { graph&& api().cuGraphDestroy(graph); });
  check(api().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  try {
    capture(tasks, stream);
  } catch (...) {
    api().cuStreamEndCapture(stream, &graph);
    throw;
  }
  check(api().cuStreamEndCapture(stream, &graph));
  CUgraphExec executable;
  check(api().cuGraphInstantiateWithFlags(&executable, graph, 0));
  graph_.reset(executable, api().cuGraphExecDestroy);
}

double time_tasks(std::span<const Task> tasks) {
  // Short tasks are repeated within one graph, or the time would be that of launching it.
  constexpr double long_enough = 200e-6;
  constexpr int tries = 3, repeats = 10;
  const CUstream stream = gpu().compute;
  const auto time = [&](std::span<const Task> timed) {
    const Recording recording(timed);
    recording.launch(stream);
    float least = INFINITY;
    for (int attempt = 0; attempt < tries; ++attempt) {
      const Event start(stream, CU_EVENT_DEFAULT);
      recording.launch(stream);
      const Event end(stream, CU_EVENT_DEFAULT);
      end.wait();
      float milliseconds;
      check(api().cuEventElapsedTime(&milliseconds, start.handle(), end.handle()));
      least = std::min(least, milliseconds);
    }
    return least * 1e-3;
  };
  if (const double once = time(tasks); once > long_enough) return once;
  std::vector<Task> repeated;
  for (int repeat = 0; repeat < repeats; ++repeat) repeated.insert(repeated.end(), tasks.begin(), tasks.end());
  return time(repeated) / repeats;
}

Schedule::~Schedule() {
  // After a failure, work may still be under way: on the memory, and in NVRTC, which would crash the process's exit.
  for (const Kernel& kernel : kernels_) kernel.wait();
  const ContextScope scope;
  api().cuStreamSynchronize(gpu().compute);
}

Array Schedule::allocate(const Shape& shape, ChannelFormat format) {
  const size_t bytes = shape.elements() * element_size(format);
  const Array array = array_at(memory_.emplace_back(gpu().memory.take(bytes)), shape, format);
  gpu().wait_for_borrowers();
  check(api().cuMemsetD8Async(array.address, 0, bytes, gpu().compute));
  return array;
}

Array Schedule::scratch(const Shape& shape, ChannelFormat format) {
  const int64_t bytes = shape.elements() * static_cast<int64_t>(element_size(format));
  auto block = std::ranges::find_if(scratch_, [&](const Scratch& spare) {
    return spare.lane == lane_ && !spare.is_taken && spare.array.bytes() >= bytes;
  });
  if (block == scratch_.end()) block = scratch_.insert(block, {allocate({bytes}, ChannelFormat::unorm8), lane_, false});
  block->is_taken = true;
  Array array = block->array.reshaped(shape);
  array.format = format;
  return array;
}

void Schedule::begin_step(int lane) {
  lane_ = lane;
  for (Scratch& block : scratch_) block.is_taken = false;
}

std::pair<Array, bool> Schedule::shared(uint64_t version, const Shape& shape, ChannelFormat format) {
  static auto& constants = *new std::unordered_map<uint64_t, std::weak_ptr<void>>;
  static size_t size_to_prune_at = 1024;
  if (constants.size() >= size_to_prune_at) {
    std::erase_if(constants, [](const auto& entry) { return entry.second.expired(); });
    size_to_prune_at = 2 * constants.size() + 1024;
  }
  const Memory known = constants[version].lock();
  Array array = known ? array_at(memory_.emplace_back(known), shape, format) : allocate(shape, format);
  constants[version] = memory_.back();
  array.is_constant = true;
  array.version = version;
  return {array, !known};
}

Array Schedule::constant(const Tensor& tensor, uint64_t version) {
  const auto [array, is_new] = shared(version, tensor.shape(), tensor.format());
  if (is_new) copy(memory_.back().get(), tensor.data(), tensor.bytes(), gpu().compute);
  return array;
}

Array Schedule::derived(const std::vector<Array>& origins, const std::string& recipe, const Shape& shape,
                        ChannelFormat format, const std::function<void(const Array&)>& fill) {
  uint64_t version = std::hash<std::string>{}(text(recipe, shape, name(format)));
  for (const Array& origin : origins) version = mix(version, origin.version);
  if (const auto found = derived_.find(version); found != derived_.end()) return found->second;

  const bool is_constant = std::ranges::all_of(origins, &Array::is_constant);
  auto [array, is_new] = is_constant ? shared(version, shape, format) : std::pair(allocate(shape, format), true);
  array.version = version;
  const ptrdiff_t first = std::ssize(tasks);
  if (is_new) fill(array);
  for (Task& task : std::span(tasks).subspan(first)) task.is_preparation = true;
  if (is_constant) {
    setup_.insert(setup_.end(), tasks.begin() + first, tasks.end());
    tasks.erase(tasks.begin() + first, tasks.end());
  }
  return derived_[version] = array;
}

void Schedule::add(const Source& source, const Grid& grid, std::vector<Array> reads, std::vector<Array> writes,
                   std::span<const CUtensorMap> maps) {
  constexpr size_t words_per_map = sizeof(CUtensorMap) / sizeof(uint64_t);
  std::vector<uint64_t> words(maps.size() * words_per_map);
  if (!maps.empty()) std::memcpy(words.data(), maps.data(), maps.size_bytes());
  for (const auto* arrays : {&reads, &writes}) {
    for (const Array& array : *arrays) words.push_back(array.address);
  }
  // The kernel's struct may end in padding, or in members that it does not use.
  words.resize(words.size() + words_per_map);
  const Kernel& kernel = kernels_.emplace_back(source, grid);
  add({[kernel, words](CUstream stream) { kernel.launch(words.data(), stream); }, std::move(reads), std::move(writes)});
}

void Schedule::finish() {
  for (const Kernel& kernel : kernels_) kernel.require();
  for (const Task& task : setup_) task.launch(gpu().compute);
  setup_.clear();
  Event(gpu().compute).wait();
}

Source source_for(const NamedArrays& arrays) {
  // The margin is for threads past the end, and for windows that reach outside an image.
  const bool is_small = std::ranges::all_of(arrays, [](const auto& named) { return named.second.span() < 1 << 30; });
  Source source;
  source.line(is_small ? "using Index = int; using Count = unsigned;"
                       : "using Index = int64_t; using Count = uint64_t;");
  for (const auto& [name, array] : arrays) {
    if (!name.empty()) source.line("using ", name, " = Image<", literal(array.format), ", Index, ", array.pitch, ">;");
  }
  return source;
}

}  // namespace mpsnn::cuda
