#pragma once

#include "devices/cuda/schedule.h"
#include "ops/convolution.h"

// Convolutions and their weight gradients. Each has several methods, and timing picks one.

namespace mpsnn::cuda {

struct ConvolutionStep {
  Convolution op;
  Array source, weights, result;
  std::optional<Array> bias, scale, residual;

  /// What the products are taken in: 16 bits only if the result is stored in them.
  ChannelFormat product_format() const;
  /// The weights times any scale, copied from `from` to `to` within zeros of `shape`. Both views see the weights
  /// as [groups][outputs of a group][height][width][inputs of a group], and `from` may reverse the taps.
  Array packed_weights(Schedule& schedule, const View& from, const View& to, const Shape& shape,
                       ChannelFormat format) const;
  View grouped_weights() const;
  /// Starts the source of a kernel that includes kernels/convolution.cuh.
  Source kernel_source(const Array& packed) const;
  /// The arrays that such a kernel reads.
  std::vector<Array> kernel_reads(const Array& packed) const;
  /// The most result channels that can be finished at once.
  int64_t result_width() const;
  /// Whether a library that writes sums of this type needs no epilogue.
  bool is_complete_with_sums(const Shape& shape, ChannelFormat format) const;
  /// Makes the result from a library's sums, with the bias, the residual and the neuron.
  void add_epilogue(Schedule& schedule, const Array& sums) const;
};

struct WeightGradientStep {
  ConvolutionWeightGradient op;
  Array source, incoming, result;

  ChannelFormat product_format() const;
};

template <class Step>
struct Method {
  std::string name;
  /// It serves any step with the same types, sizes and alignments as the one that it was made for.
  std::function<void(Schedule&, const Step&)> add;
};
template <class Step>
using Methods = std::vector<Method<Step>>;

// Each appends those of its methods that can compute the step.
void find_direct_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods);
void find_direct_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods);
void find_depthwise_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods);
void find_stem_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods);
void find_tensor_core_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods);
void find_tensor_core_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods);
void find_cudnn_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods);
void find_cudnn_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods);
void find_cublas_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods);
void find_cublas_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods);

/// Adds the fastest method, or with `is_plain` the direct one, and returns its name.
std::string add_convolution(Schedule& schedule, const ConvolutionStep& step, bool is_plain);
std::string add_convolution(Schedule& schedule, const WeightGradientStep& step, bool is_plain);

inline bool is_half(ChannelFormat format) {
  return format == ChannelFormat::float16 || format == ChannelFormat::bfloat16;
}
/// The name of a 16-bit format in PTX.
inline const char* ptx_name(ChannelFormat half) { return half == ChannelFormat::float16 ? "f16" : "bf16"; }

/// The window with which reversed taps give the transposed convolution, if the strides are 1.
std::optional<Window> adjoint(const Window& window);

/// Whether cuDNN or cuBLASLt can write an array of this type straight into `array`.
bool library_can_write(const Array& array, const Shape& shape, ChannelFormat format);

/// An image at a fixed, aligned address, in `format`, with `channels` channels: itself, or a copy padded with zeros.
Array staged(Schedule& schedule, const Array& image, ChannelFormat format, int64_t channels, bool must_be_dense);

}  // namespace mpsnn::cuda
