// Convolutions and their gradients by the engines of cuDNN's graph API.

#include <cmath>

#include "devices/cuda/convolution.h"
#include "devices/cuda/loop.h"

namespace mpsnn::cuda {
namespace {

/// How many of the engines that cuDNN's heuristics rank first are timed.
constexpr size_t engines_to_time = 4;

/// It is used only while schedules are filled or profiled, by one thread at a time.
cudnnHandle_t handle() {
  static const cudnnHandle_t instance = [] {
    cudnnHandle_t created;
    check(api().cudnnCreate(&created));
    return created;
  }();
  return instance;
}

/// One of cuDNN's objects. It keeps those that it refers to alive.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created;
    check(api().cudnnBackendCreateDescriptor(type, &created));
    handle_.reset(created, api().cudnnBackendDestroyDescriptor);
  }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check(api().cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::vector{value});
  }
  Descriptor& integers(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor& refer(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    parts_.insert(parts_.end(), others.begin(), others.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles(others));
  }

  bool try_finalize() { return api().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize() {
    check(api().cudnnBackendFinalize(get()));
    return *this;
  }

  /// Reads up to `values.size()` values.
  template <class T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> values) const {
    int64_t count = 0;
    check(api().cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count, values.data()));
    values.resize(std::min<size_t>(count, values.size()));
    return values;
  }
  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type, size_t most) const {
    std::vector<Descriptor> found;
    while (found.size() < most) found.emplace_back(type);
    found.erase(found.begin() + std::ssize(read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles(found))), found.end());
    return found;
  }

  cudnnBackendDescriptor_t get() const { return static_cast<cudnnBackendDescriptor_t>(handle_.get()); }

 private:
  static std::vector<cudnnBackendDescriptor_t> handles(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> all;
    for (const Descriptor& descriptor : descriptors) all.push_back(descriptor.get());
    return all;
  }

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

/// The identifiers of a graph's tensors. The last three never reach memory.
enum Role : int64_t { wide = 1, filter, narrow, bias, residual, sum, with_residual, with_bias };
enum class Direction { forward, data_gradient, weight_gradient };

/// A convolution from `wide` to `narrow`, or one of its gradients.
struct Problem {
  Direction direction;
  Window window;
  Shape wide, filter, narrow;
  ChannelFormat format, filter_format;
  /// Only forward: `neuron(sum + residual + bias)`.
  bool has_bias = false, has_residual = false, has_relu = false;
};

Descriptor tensor(Role role, const Shape& shape, ChannelFormat format) {
  const Shape strides = shape.strides();
  const cudnnDataType_t type = format == ChannelFormat::float16    ? CUDNN_DATA_HALF
                               : format == ChannelFormat::bfloat16 ? CUDNN_DATA_BFLOAT16
                                                                   : CUDNN_DATA_FLOAT;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .integers(CUDNN_ATTR_TENSOR_DIMENSIONS, {shape[0], shape[3], shape[1], shape[2]})
      .integers(CUDNN_ATTR_TENSOR_STRIDES, {strides[0], 1, strides[1], strides[2]})
      .integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {role})
      .integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {Array::base_alignment})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, static_cast<char>(role >= sum))
      .finalize();
}

/// The padding after an axis from which cuDNN derives its result size. More engines take it if it is symmetric.
std::optional<int64_t> padding_after(const WindowAxis& axis) {
  for (const int64_t after : {axis.before, std::max<int64_t>(axis.after(), 0)}) {
    if (axis.before >= 0 && after >= axis.after() && after - axis.after() < axis.stride) return after;
  }
  return std::nullopt;
}

Descriptor convolution(const Problem& problem, const Descriptor& narrow_image) {
  const auto& [rows, columns] = problem.window;
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
          .integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {rows.before, columns.before})
          .integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {*padding_after(rows), *padding_after(columns)})
          .integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, {rows.dilation, columns.dilation})
          .integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {rows.stride, columns.stride})
          .finalize();
  struct Names {
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t alpha, beta, geometry, wide, filter, narrow;
  };
#define MPSNN_NAMES(operation, prefix, wide, filter, narrow)                                                         \
  Names {                                                                                                            \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##wide, CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##filter,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##narrow                                                         \
  }
  constexpr Names by_direction[] = {MPSNN_NAMES(FORWARD, FORWARD, X, W, Y),
                                    MPSNN_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                    MPSNN_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
#undef MPSNN_NAMES
  const Names& names = by_direction[static_cast<int>(problem.direction)];
  return Descriptor(names.operation)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0f)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0f)
      .refer(names.geometry, {geometry})
      .refer(names.wide, {tensor(wide, problem.wide, problem.format)})
      .refer(names.filter, {tensor(filter, problem.filter, problem.filter_format)})
      .refer(names.narrow, {narrow_image})
      .finalize();
}

std::vector<Descriptor> operations(const Problem& problem) {
  int remaining = problem.has_residual + problem.has_bias + problem.has_relu;
  const auto next = [&](Role role) {
    return remaining-- > 0 ? tensor(role, problem.narrow, ChannelFormat::float32)
                           : tensor(narrow, problem.narrow, problem.format);
  };
  Descriptor image = next(sum);
  std::vector<Descriptor> all{convolution(problem, image)};
  const auto append = [&](cudnnPointwiseMode_t mode, const std::optional<Descriptor>& other, Role role) {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR), operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.finalize()})
        .refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {image});
    if (other) operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*other});
    all.push_back(operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {image = next(role)}).finalize());
  };
  if (problem.has_residual)
    append(CUDNN_POINTWISE_ADD, tensor(residual, problem.narrow, problem.format), with_residual);
  if (problem.has_bias)
    append(CUDNN_POINTWISE_ADD, tensor(bias, {1, 1, 1, problem.narrow[3]}, problem.format), with_bias);
  if (problem.has_relu) append(CUDNN_POINTWISE_RELU_FWD, {}, narrow);
  return all;
}

/// Whether an engine keeps float32 whole, gives the same bits in every run, keeps a NaN where it belongs, and is
/// ready without seconds of compiling.
bool is_acceptable(const Descriptor& engine, const Problem& problem) {
  const auto notes = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                 std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  const auto behaviour = engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                     std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
  return !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) && !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !has(CUDNN_NUMERICAL_NOTE_FFT) &&
         !has(CUDNN_NUMERICAL_NOTE_WINOGRAD) && (is_half(problem.format) || !has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         (!problem.has_relu || has(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP)) &&
         std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

struct Engine {
  Problem problem;
  Descriptor plan;
  int64_t workspace_bytes;
  std::string name;

  /// The last array is written.
  void add(Schedule& schedule, const std::vector<std::pair<Role, Array>>& arrays) const {
    const Array workspace = schedule.scratch({std::max<int64_t>(workspace_bytes, 1)}, ChannelFormat::unorm8);
    std::vector<int64_t> roles;
    std::vector<uint64_t> addresses;
    std::vector<Array> reads;
    for (const auto& [role, array] : arrays) {
      roles.push_back(role);
      addresses.push_back(array.address);
      reads.push_back(array);
    }
    const Descriptor operands = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                    .integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, roles)
                                    .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
                                    .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.address)
                                    .finalize();
    const auto launch = [plan = plan, operands](CUstream stream) {
      check(api().cudnnSetStream(handle(), stream));
      check(api().cudnnBackendExecute(handle(), plan.get(), operands.get()));
    };
    schedule.add({launch, reads, {reads.back(), workspace}});
  }
};

std::vector<Engine> engines_for(const Problem& problem) {
  std::vector<Engine> engines;
  const auto is_too_large = [](const Shape& shape) { return shape.elements() > INT32_MAX; };
  if (!padding_after(problem.window.rows) || !padding_after(problem.window.columns) || is_too_large(problem.wide) ||
      is_too_large(problem.narrow)) {
    return engines;
  }
  check(api().cudnnSetStream(handle(), gpu().compute));
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations(problem))
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle());
  if (!graph.try_finalize()) return engines;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    ranking.refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!engines.empty() || !ranking.try_finalize()) continue;
    for (const Descriptor& choice :
         ranking.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64)) {
      const Descriptor engine = choice.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      if (!is_acceptable(engine, problem)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle());
      if (!plan.refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {choice}).try_finalize()) continue;
      const auto number = [](const Descriptor& owner, cudnnBackendAttributeName_t name) {
        return owner.read(name, CUDNN_TYPE_INT64, std::vector<int64_t>(1)).at(0);
      };
      engines.push_back({problem, plan, number(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE),
                         text("cuDNN engine ", number(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX), ", ranked ",
                              engines.size() + 1, problem.has_bias ? ", fused" : "")});
      if (engines.size() == engines_to_time) break;
    }
  }
  return engines;
}

/// Tensor cores need channels in multiples of 8, or 4 in a stem.
int64_t padded_channels(int64_t channels, int64_t groups, ChannelFormat format) {
  return groups > 1 || !is_half(format) ? channels : round_up(channels, channels <= 4 ? 4 : 8);
}

void add_forward(Schedule& schedule, ConvolutionStep step, const Engine& engine) {
  const Problem& problem = engine.problem;
  const bool transposed = step.op.transposed;
  const Shape &source = transposed ? problem.narrow : problem.wide,
              &result = transposed ? problem.wide : problem.narrow;
  const View from = step.grouped_weights(), to{from.shape, from.shape.with(4, problem.filter[3]).strides()};
  std::vector<std::pair<Role, Array>> arrays{
      {transposed ? narrow : wide, staged(schedule, step.source, problem.format, source[3], true)},
      {filter, step.packed_weights(schedule, from, to, problem.filter, problem.format)}};
  if (problem.has_bias) {
    arrays.emplace_back(bias, schedule.derived({*step.bias}, "bias", step.bias->shape, problem.format,
                                               [&](const Array& copy) { add_copy(schedule, *step.bias, copy); }));
    step.bias.reset();
  }
  if (problem.has_residual) {
    arrays.emplace_back(residual, staged(schedule, *step.residual, problem.format, result[3], true));
    step.residual.reset();
  }
  if (problem.has_relu) step.op.neuron = {};
  const bool is_complete = step.is_complete_with_sums(result, problem.format);
  const Array sums = is_complete ? step.result : schedule.scratch(result, problem.format);
  arrays.emplace_back(transposed ? wide : narrow, sums);
  engine.add(schedule, arrays);
  if (!is_complete) step.add_epilogue(schedule, sums);
}

void add_weight_gradient(Schedule& schedule, const WeightGradientStep& step, const Engine& engine) {
  const Problem& problem = engine.problem;
  const bool is_complete = library_can_write(step.result, problem.filter, problem.filter_format);
  const Array sums = is_complete ? step.result : schedule.scratch(problem.filter, problem.filter_format);
  engine.add(schedule, {{wide, staged(schedule, step.source, problem.format, problem.wide[3], true)},
                        {narrow, staged(schedule, step.incoming, problem.format, problem.narrow[3], true)},
                        {filter, sums}});
  const Shape& shape = step.result.shape;
  if (!is_complete) add_copy(schedule, shape, {sums, sums.strides()}, Access::of(step.result, shape));
}

Problem problem_for(Direction direction, const Window& window, int64_t groups, const Array& wide_image,
                    const Shape& weights, const Array& narrow_image, ChannelFormat format) {
  const int64_t channels = padded_channels(wide_image.channels(), groups, format);
  return {direction, window, wide_image.shape.with(3, channels), weights.with(3, channels / groups), narrow_image.shape,
          format,    format};
}

}  // namespace

void find_cudnn_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods) {
  const Convolution& op = step.op;
  std::vector problems{problem_for(op.transposed ? Direction::data_gradient : Direction::forward, op.window, op.groups,
                                   op.transposed ? step.result : step.source, step.weights.shape,
                                   op.transposed ? step.source : step.result, step.product_format())};
  if (!op.transposed && step.bias) {
    Problem& fused = problems.emplace_back(Problem(problems[0]));
    fused.has_bias = true;
    fused.has_residual = step.residual && step.residual->format == fused.format;
    fused.has_relu = op.neuron == Formula{Function::relu} && fused.has_residual == op.has_residual;
  }
  for (const Problem& problem : problems) {
    for (const Engine& engine : engines_for(problem)) {
      methods.push_back(
          {engine.name, [=](Schedule& schedule, const ConvolutionStep& own) { add_forward(schedule, own, engine); }});
    }
  }
}

void find_cudnn_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods) {
  const Problem problem = problem_for(Direction::weight_gradient, step.op.window, step.op.groups, step.source,
                                      step.result.shape, step.incoming, step.product_format());
  for (const Engine& engine : engines_for(problem)) {
    methods.push_back({engine.name, [=](Schedule& schedule, const WeightGradientStep& own) {
                         add_weight_gradient(schedule, own, engine);
                       }});
  }
}

}  // namespace mpsnn::cuda
