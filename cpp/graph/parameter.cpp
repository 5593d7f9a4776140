#include <atomic>
#include <cmath>
#include <cstring>

#include "core/brief_lock.h"
#include "core/memory.h"
#include "core/text.h"
#include "graph/parameter_state.h"
#include "ops/program.h"

namespace mpsnn {
namespace {

std::atomic<uint64_t> commits = 0, global_seed = 0, seeds_drawn = 0;

Snapshot current(const ParameterState& state) {
  const auto lock = brief_lock();
  return state.current;
}

Tensor required(const ParameterState& state) {
  const Tensor tensor = current(state).tensor;
  if (!tensor) fail("fresh weights have no value until their source's shape is declared, or a graph has run");
  return tensor;
}

Tensor owned_floats(const Tensor& value) {
  if (!value) fail("weights must be an array, got an empty handle");
  if (value.format() != ChannelFormat::float32) fail("weights must be float32, got ", name(value.format()));
  if (value.bytes() == 0) fail("weights cannot be empty, got the shape ", value.shape());
  if (value.space()) return value.on_host();
  const Tensor copy(allocate(value.bytes(), Use::seldom), value.shape(), value.format());
  std::memcpy(copy.data(), value.data(), value.bytes());
  return copy;
}

}  // namespace

void seed(uint64_t seed) {
  global_seed = seed;
  seeds_drawn = 0;
}

uint64_t draw_seed() { return mix(mix(0, global_seed), seeds_drawn++); }

Parameter adopt_parameter(Tensor value) {
  return Parameter(std::make_shared<ParameterState>(ParameterState{{std::move(value), next_version()}, {}}));
}

Parameter::Parameter(const Tensor& value) : Parameter(adopt_parameter(owned_floats(value))) {}

bool Parameter::has_value() const { return static_cast<bool>(current(*state_).tensor); }
Shape Parameter::shape() const { return required(*state_).shape(); }
Tensor Parameter::value() const { return required(*state_).on_host(); }

void Parameter::assign(const Tensor& value) const {
  const Tensor copy = owned_floats(value);
  if (has_value() && shape() != copy.shape()) fail("expected the shape ", shape(), ", got ", copy.shape());
  commit({this, 1}, {&copy, 1});
}

Parameter Parameter::copy() const {
  return Parameter(std::make_shared<ParameterState>(ParameterState{current(*state_), state_->initializer}));
}

Parameter fresh_parameter(const Initializer& initializer) {
  return Parameter(std::make_shared<ParameterState>(ParameterState{{}, initializer}));
}

void initialize(const Parameter& parameter, const Shape& shape) {
  if (parameter.has_value()) return;
  ParameterState& state = *parameter.state();
  const auto [offset, gain, seed] = state.initializer;
  const Tensor value = Tensor::empty(shape);
  const float bound = std::sqrt(3 * gain / static_cast<float>(shape.with(0, 1).elements()));
  uint64_t index = 0;
  for (float& element : value.floats()) element = offset + bound * (2 * uniform(seed, index++) - 1);
  const auto lock = brief_lock();
  if (!state.current.tensor) state.current = {value, next_version()};
}

std::vector<Snapshot> snapshot(std::span<const Parameter> parameters) {
  std::vector<Snapshot> snapshots;
  snapshots.reserve(parameters.size());
  const auto lock = brief_lock();
  for (const Parameter& parameter : parameters) snapshots.push_back(parameter.state()->current);
  return snapshots;
}

void commit(std::span<const Parameter> parameters, std::span<const Tensor> values) {
  // Declared before the lock, so that the old values are freed after it.
  std::vector<Snapshot> others;
  for (const Tensor& value : values) others.push_back({value, next_version()});
  const auto lock = brief_lock();
  for (size_t index = 0; index < parameters.size(); ++index) {
    std::swap(parameters[index].state()->current, others[index]);
  }
  ++commits;
}

uint64_t commit_count() { return commits; }

}  // namespace mpsnn
