// Picks a method for each convolution by timing them all, and remembers the choice.

#include <cmath>
#include <cstdlib>
#include <list>

#include "devices/cuda/choices.h"
#include "devices/cuda/convolution.h"
#include "ops/program.h"

namespace mpsnn::cuda {
namespace {

/// Below this many multiplications, any method takes about as long as a launch.
constexpr double few_products = 500'000;
constexpr size_t most_kept_methods = 192;

std::vector<Array*> arrays_of(ConvolutionStep& step) {
  std::vector<Array*> arrays{&step.source, &step.weights, &step.result};
  for (auto* optional : {&step.bias, &step.scale, &step.residual}) {
    if (*optional) arrays.push_back(&**optional);
  }
  return arrays;
}
std::vector<Array*> arrays_of(WeightGradientStep& step) { return {&step.source, &step.incoming, &step.result}; }

std::string describe(const Convolution& op) {
  return text(op.transposed, op.has_bias, op.has_scale, op.has_residual, literal(op.neuron));
}
std::string describe(const ConvolutionWeightGradient& op) { return op.describe(); }

double products(const Window& window, int64_t images, const Shape& weights) {
  return static_cast<double>(images * window.rows.result * window.columns.result) *
         static_cast<double>(weights.elements());
}

/// Returns whether others are worth looking for.
bool find_own_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods) {
  find_depthwise_methods(step, methods);
  if (!methods.empty()) return false;
  find_stem_methods(step, methods);
  find_tensor_core_methods(step, methods);
  return true;
}

bool find_own_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods) {
  find_tensor_core_methods(step, methods);
  return true;
}

/// Steps with the same key can use the same method.
template <class Step>
std::string key_of(Step step) {
  std::string key = text(describe(step.op), step.op.groups, Source().constant(step.op.window).str());
  for (const Array* array : arrays_of(step)) {
    key += text(array->shape, name(array->format), array->pitch, ' ', array->position % Array::base_alignment,
                array->is_external, array->is_constant);
  }
  return key;
}

/// The step over memory of the schedule's own, since the real arrays may be the caller's, who has yet to pass them.
template <class Step>
Step stand_in(Schedule& schedule, Step step) {
  for (Array* array : arrays_of(step)) {
    const auto misalignment = static_cast<int64_t>(array->position % Array::base_alignment);
    const Array memory = schedule.allocate({array->bytes() + misalignment}, ChannelFormat::unorm8);
    array->address = array->position = memory.address + misalignment;
    array->version = next_version();
  }
  return step;
}

template <class Step>
Method<Step> fastest(const Step& real, const Methods<Step>& methods) {
  // All are added before any is timed, so that their kernels compile side by side.
  Schedule shared;
  const Step step = stand_in(shared, real);
  std::list<std::pair<const Method<Step>*, Schedule>> trials;
  for (const Method<Step>& method : methods) {
    auto& [tried, schedule] = trials.emplace_back();
    try {
      (tried = &method)->add(schedule, step);
    } catch (const OutOfMemory&) {
      trials.pop_back();
      if (trials.empty() && &method == &methods.back()) throw;
    }
  }
  const Method<Step>* best = nullptr;
  double least = INFINITY;
  for (auto& [method, schedule] : trials) {
    schedule.finish();
    // Weights are packed while other steps run, and often for two steps at once.
    std::erase_if(schedule.tasks, [](const Task& task) { return task.is_preparation; });
    const double seconds = time_tasks(schedule.tasks);
    if (seconds < least) std::tie(best, least) = std::pair(method, seconds);
  }
  return *best;
}

/// Among the methods whose names contain `wanted`, or the direct one if there is none.
template <class Step>
Method<Step> choose(const Step& step, const Shape& weights, const std::string& key, const std::string& wanted) {
  Methods<Step> methods;
  const std::string known = recall_choice(key);
  const auto find_known = [&] { return std::ranges::find(methods, known, &Method<Step>::name); };
  const auto is_unwanted = [&](const Method<Step>& method) { return method.name.find(wanted) == std::string::npos; };
  const auto is_settled = [&] {
    std::erase_if(methods, is_unwanted);
    return find_known() != methods.end() || (!wanted.empty() && !methods.empty());
  };
  // Asking the libraries takes a while.
  if (find_own_methods(step, methods)) {
    if (!is_settled()) find_cublas_methods(step, methods);
    if (!is_settled()) find_cudnn_methods(step, methods);
  }
  std::erase_if(methods, is_unwanted);
  const bool is_narrow = std::min(weights[0] / step.op.groups, weights[3]) == 1 && wanted.empty();
  if (methods.empty() || is_narrow) find_direct_methods(step, methods);
  if (find_known() != methods.end()) return *find_known();
  if (methods.size() == 1) return methods[0];
  const Method<Step> best = fastest(step, methods);
  remember_choice(key, best.name);
  return best;
}

template <class Step>
std::string add_fastest(Schedule& schedule, const Step& step, const Shape& weights, bool is_plain) {
  static auto& choices = *new std::unordered_map<std::string, Method<Step>>;
  const char* variable = std::getenv("MPSNN_CUDA_METHOD");
  const std::string wanted = variable ? variable : "";
  if (is_plain || (wanted.empty() && products(step.op.window, step.source.shape[0], weights) < few_products)) {
    Methods<Step> direct;
    find_direct_methods(step, direct);
    direct[0].add(schedule, step);
    return direct[0].name;
  }
  const std::string key = key_of(step) + wanted;
  if (!choices.contains(key)) {
    // A method may hold a library's plan. One that is dropped is found again by its name, with no timing.
    if (choices.size() == most_kept_methods) choices.clear();
    choices.emplace(key, choose(step, weights, key, wanted));
  }
  const Method<Step>& method = choices.at(key);
  method.add(schedule, step);
  return method.name;
}

}  // namespace

std::string add_convolution(Schedule& schedule, const ConvolutionStep& step, bool is_plain) {
  return add_fastest(schedule, step, step.weights.shape, is_plain);
}

std::string add_convolution(Schedule& schedule, const WeightGradientStep& step, bool is_plain) {
  return add_fastest(schedule, step, step.result.shape, is_plain);
}

}  // namespace mpsnn::cuda
