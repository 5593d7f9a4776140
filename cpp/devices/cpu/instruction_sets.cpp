#include <cstdlib>

#include "core/text.h"
#include "devices/cpu/kernels.h"
#include "mpsnn/graph.h"

namespace mpsnn {
namespace cpu {

#define MPSNN_DECLARE_KERNELS(instruction_set) \
  namespace instruction_set {                  \
  const Kernels& kernels();                    \
  }
MPSNN_DECLARE_KERNELS(sse2)
MPSNN_DECLARE_KERNELS(avx2)
MPSNN_DECLARE_KERNELS(avx512)
MPSNN_DECLARE_KERNELS(neon)

namespace {

/// Fastest first. Even filling in a table may use its instructions, so the others are never touched.
std::vector<const Kernels*> supported_kernels() {
#ifdef __x86_64__
  std::vector<const Kernels*> supported;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq")) {
      supported.push_back(&avx512::kernels());
    }
    supported.push_back(&avx2::kernels());
  }
  supported.push_back(&sse2::kernels());
  return supported;
#else
  return {&neon::kernels()};
#endif
}

}  // namespace

const Kernels& select_kernels() {
  const char* forced = std::getenv("MPSNN_ISA");
  for (const Kernels* kernels : supported_kernels()) {
    if (!forced || !*forced || std::string_view(forced) == kernels->name) return *kernels;
  }
  fail("MPSNN_ISA must be one that this CPU has (", join(instruction_sets()), "), got \"", forced, '"');
}

}  // namespace cpu

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) names.emplace_back(kernels->name);
  return names;
}

}  // namespace mpsnn
