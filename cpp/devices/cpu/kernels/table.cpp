#include "devices/cpu/kernels/simd.h"

#define MPSNN_QUOTE(word) #word
#define MPSNN_NAME_OF(macro) MPSNN_QUOTE(macro)

namespace mpsnn::cpu::MPSNN_ISA {

const Kernels& kernels() {
  static const Kernels table = [] {
    Kernels kernels{};
    kernels.name = MPSNN_NAME_OF(MPSNN_ISA);
    kernels.lanes = lanes;
    add_band_kernels(kernels);
    add_copy_kernels(kernels);
    add_crossed_kernels(kernels);
    add_depthwise_kernels(kernels);
    add_map_kernels(kernels);
    add_product_kernels(kernels);
    add_reduction_kernels(kernels);
    add_resample_kernels(kernels);
    add_winograd_kernels(kernels);
    return kernels;
  }();
  return table;
}

}  // namespace mpsnn::cpu::MPSNN_ISA
