#include "core/integers.h"
#include "devices/cpu/kernels/activation.h"
#include "devices/cpu/kernels/vector_math.h"

namespace mpsnn::cpu::MPSNN_ISA {
namespace {

template <Function F>
void map(const Formula& given, const float* x, const float* y, const float* z, float* result, int64_t count) {
  // A copy, which the stores cannot alias, so its constants stay in registers.
  const Formula formula = given;
  constexpr int operands = operand_count(F);
  for_each_vector(count, [&](int64_t index, auto access) MPSNN_LAMBDA {
    const Vector first = access.load(x + index), second = operands > 1 ? access.load(y + index) : first;
    access.store(result + index,
                 evaluate<F, VectorMath>(formula, first, second, operands > 2 ? access.load(z + index) : first));
  });
}

#define MPSNN_MAP(name, operands) map<Function::name>,
constexpr Kernels::MapKernel maps[] = {MPSNN_FUNCTIONS(MPSNN_MAP)};

[[gnu::flatten]] void random(uint64_t stream, int64_t first, int64_t count, float* result) {
  for (int64_t index = 0; index < count; ++index) result[index] = uniform(stream, first + index);
}

}  // namespace

void finish_activation(const Activation& activation, float* results, int64_t count) {
  const Function neuron = activation.neuron.function;
  if (neuron != Function::identity)
    maps[static_cast<int>(neuron)](activation.neuron, results, nullptr, nullptr, results, count);
  if (activation.format == ChannelFormat::float32) return;
  map<Function::round_to_format>({Function::round_to_format, static_cast<float>(activation.format)}, results, nullptr,
                                 nullptr, results, count);
}

void add_map_kernels(Kernels& kernels) {
  std::memcpy(kernels.map, maps, sizeof(maps));
  kernels.random = random;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
