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
  constexpr bool is_short = is_simple(F);
  const auto compute = [&](int64_t index, auto access) MPSNN_LAMBDA {
    const Vector first = access.load(x + index), second = operands > 1 ? access.load(y + index) : first;
    access.store(result + index,
                 evaluate<F, VectorMath>(formula, first, second, operands > 2 ? access.load(z + index) : first));
  };
  // A function of one or two instructions would otherwise spend half its time on the loop.
  int64_t done = 0;
  for (; is_short && done + 4 * lanes <= count; done += 4 * lanes) {
    MPSNN_UNROLL
    for (int vector = 0; vector < 4; ++vector) compute(done + vector * lanes, Whole{});
  }
  for_each_vector(count - done, [&](int64_t index, auto access) MPSNN_LAMBDA { compute(done + index, access); });
}

#define MPSNN_MAP(name, operands) map<Function::name>,
constexpr Kernels::MapKernel maps[] = {MPSNN_FUNCTIONS(MPSNN_MAP)};

[[gnu::flatten]] void random(uint64_t stream, int64_t first, int64_t count, float* result) {
  for (int64_t index = 0; index < count; ++index) result[index] = uniform(stream, first + index);
}

MPSNN_INLINE void round_rows(ChannelFormat format, Rows results, const int64_t* rows, int64_t count, int64_t columns) {
  for (int64_t index = 0; index < count; ++index) {
    float* const row = results[rows[index]];
    for_each_vector(rows[index] < 0 ? 0 : columns, [&](int64_t column, auto access) MPSNN_LAMBDA {
      access.store(row + column, VectorMath::round_to(format, access.load(row + column)));
    });
  }
}

}  // namespace

void finish_activation(const Destination& destination, const int64_t* rows, int64_t count, int64_t columns) {
  const Formula& neuron = destination.activation->neuron;
  for (int64_t index = 0; neuron.function != Function::identity && index < count; ++index) {
    float* const row = destination.result[rows[index]];
    if (rows[index] >= 0) maps[static_cast<int>(neuron.function)](neuron, row, nullptr, nullptr, row, columns);
  }
  // The two common formats get a loop of their own.
  switch (const ChannelFormat format = destination.activation->format) {
    case ChannelFormat::float32: return;
    case ChannelFormat::float16: return round_rows(ChannelFormat::float16, destination.result, rows, count, columns);
    case ChannelFormat::bfloat16: return round_rows(ChannelFormat::bfloat16, destination.result, rows, count, columns);
    default: return round_rows(format, destination.result, rows, count, columns);
  }
}

void add_map_kernels(Kernels& kernels) {
  std::memcpy(kernels.map, maps, sizeof(maps));
  kernels.random = random;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
