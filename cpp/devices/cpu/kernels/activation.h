#pragma once

#include "devices/cpu/kernels/simd.h"

namespace mpsnn::cpu::MPSNN_ISA {

/// The part of an activation that runs in registers.
template <int Count>
MPSNN_INLINE void rectify(Vector (&values)[Count], const Activation* activation) {
  if (!activation || !activation->rectifies) return;
  const Vector slope(activation->slope), least(activation->least), most(activation->most), zero(0.0f);
  if (activation->slope != 1) {
    MPSNN_UNROLL
    for (Vector& value : values) value = xsimd::select(value < zero, value * slope, value);
  }
  MPSNN_UNROLL
  for (Vector& value : values) value = at_least(value, least);
  if (activation->most == __builtin_inff()) return;
  MPSNN_UNROLL
  for (Vector& value : values) value = at_most(value, most);
}

MPSNN_INLINE bool needs_second_pass(const Activation* activation) {
  return activation &&
         (activation->neuron.function != Function::identity || activation->format != ChannelFormat::float32);
}

/// The rest of an activation, on the `count` listed rows of results that have just been stored. A row of -1 is none.
void finish_activation(const Destination& destination, const int64_t* rows, int64_t count, int64_t columns);

}  // namespace mpsnn::cpu::MPSNN_ISA
