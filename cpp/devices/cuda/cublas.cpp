// Convolutions and their weight gradients as matrix products by cuBLASLt. A window of more than one tap needs a copy
// of the source that holds each window's pixels side by side.

#include "devices/cuda/convolution.h"
#include "devices/cuda/loop.h"

namespace mpsnn::cuda {
namespace {

/// How many of the algorithms that cuBLASLt's heuristics rank first are timed.
constexpr int algorithms_to_time = 4;
constexpr uint64_t most_workspace_bytes = 32 << 20;
constexpr int64_t most_window_elements = 1 << 28;

cublasLtHandle_t handle() {
  static const cublasLtHandle_t instance = [] {
    cublasLtHandle_t created;
    check(api().cublasLtCreate(&created));
    return created;
  }();
  return instance;
}

/// A dense matrix in row-major order, which cuBLASLt sees as its transpose.
struct Matrix {
  int64_t rows, columns;
  ChannelFormat format;

  auto layout() const {
    const cudaDataType type = format == ChannelFormat::float16    ? CUDA_R_16F
                              : format == ChannelFormat::bfloat16 ? CUDA_R_16BF
                                                                  : CUDA_R_32F;
    cublasLtMatrixLayout_t created;
    check(api().cublasLtMatrixLayoutCreate(&created, type, columns, rows, columns));
    return std::shared_ptr<cublasLtMatrixLayoutOpaque_t>(created, api().cublasLtMatrixLayoutDestroy);
  }
};

/// `left @ right.T`, or with `sums_rows` `left.T @ right`. Products are never TF32, and sums are float32.
struct Product {
  Product(const Matrix& left_matrix, const Matrix& right_matrix, const Matrix& result_matrix, bool sums_rows)
      : left(left_matrix.layout()), right(right_matrix.layout()), result(result_matrix.layout()) {
    cublasLtMatmulDesc_t created;
    check(api().cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    operation.reset(created, api().cublasLtMatmulDescDestroy);
    const cublasOperation_t transposes = CUBLAS_OP_T;
    check(api().cublasLtMatmulDescSetAttribute(created,
                                               sums_rows ? CUBLASLT_MATMUL_DESC_TRANSB : CUBLASLT_MATMUL_DESC_TRANSA,
                                               &transposes, sizeof transposes));
  }

  std::vector<cublasLtMatmulHeuristicResult_t> algorithms() const {
    cublasLtMatmulPreference_t preference;
    check(api().cublasLtMatmulPreferenceCreate(&preference));
    const std::shared_ptr<void> owner(preference, api().cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(api().cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace_bytes);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, uint32_t{Array::base_alignment});
    }
    std::vector<cublasLtMatmulHeuristicResult_t> found(algorithms_to_time);
    int count = 0;
    const cublasStatus_t status =
        api().cublasLtMatmulAlgoGetHeuristic(handle(), operation.get(), right.get(), left.get(), result.get(),
                                             result.get(), preference, algorithms_to_time, found.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    found.resize(count);
    return found;
  }

  void add(Schedule& schedule, const cublasLtMatmulHeuristicResult_t& algorithm, const Array& left_array,
           const Array& right_array, const Array& result_array) const {
    const Array workspace = schedule.scratch({std::max<int64_t>(algorithm.workspaceSize, 1)}, ChannelFormat::unorm8);
    const auto launch = [=, *this](CUstream stream) {
      const auto data = [](const Array& array) { return reinterpret_cast<void*>(array.address); };
      const float one = 1, zero = 0;
      check(api().cublasLtMatmul(handle(), operation.get(), &one, data(right_array), right.get(), data(left_array),
                                 left.get(), &zero, data(result_array), result.get(), data(result_array), result.get(),
                                 &algorithm.algo, data(workspace), algorithm.workspaceSize, stream));
    };
    schedule.add({launch, {left_array, right_array}, {result_array, workspace}});
  }

  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> left, right, result;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
};

Matrix window_matrix(const Array& image, const Window& window, ChannelFormat format) {
  return {image.shape[0] * window.rows.result * window.columns.result, window.taps() * image.channels(), format};
}

bool is_affordable(const Matrix& windows, const Window& window) {
  return windows.rows <= (window.is_pointwise() ? INT32_MAX : most_window_elements / windows.columns);
}

/// The elements of window_matrix().
Array windows_of(Schedule& schedule, const Array& image, const Window& window, ChannelFormat format) {
  if (window.is_pointwise()) return staged(schedule, image, format, image.channels(), true);
  const auto& [rows, columns] = window;
  const auto margin = [](int64_t pixels) { return std::max<int64_t>(pixels, 0); };
  const int64_t top = margin(rows.before), left = margin(columns.before);
  const Shape bordered{image.shape[0], top + rows.source + margin(rows.after()),
                       left + columns.source + margin(columns.after()), image.channels()};
  Array source = image;
  if (bordered != image.shape) {
    source = schedule.allocate(bordered, format);
    const View inside = View::of(bordered).sliced(1, top, rows.source).sliced(2, left, columns.source);
    add_copy(schedule, image.shape, Access::of(image, image.shape), Access::of(source, inside));
  }
  const Shape steps = source.strides();
  const View taps{{bordered[0], rows.result, columns.result, rows.taps, columns.taps, bordered[3]},
                  {steps[0], rows.stride * steps[1], columns.stride * steps[2], rows.dilation * steps[1],
                   columns.dilation * steps[2], 1},
                  (top - rows.before) * steps[1] + (left - columns.before) * steps[2]};
  const Array windows = schedule.scratch(taps.shape, format);
  add_copy(schedule, taps.shape, Access::of(source, taps), Access::of(windows, taps.shape));
  return windows;
}

/// As [result channel][height][width][source channel].
Array weight_matrix(Schedule& schedule, const ConvolutionStep& step) {
  View from = step.grouped_weights(), to = from;
  if (step.op.transposed) {
    from = from.reversed(2).reversed(3);
    to = View::of({1, from.shape[4], from.shape[2], from.shape[3], from.shape[1]}).transposed({0, 4, 2, 3, 1});
  }
  return step.packed_weights(schedule, from, to, {from.shape.elements()}, step.product_format());
}

/// Appends a method for each of the product's best algorithms. `add` takes a schedule, a step and the algorithm.
template <class Step>
void append_methods(Methods<Step>& methods, const Product& product, const auto& add) {
  int rank = 0;
  for (const auto& algorithm : product.algorithms()) {
    methods.push_back({text("cuBLASLt, ranked ", ++rank),
                       [=](Schedule& schedule, const Step& own) { add(schedule, own, algorithm); }});
  }
}

}  // namespace

void find_cublas_methods(const ConvolutionStep& step, Methods<ConvolutionStep>& methods) {
  const std::optional<Window> window = step.op.transposed ? adjoint(step.op.window) : step.op.window;
  if (!window || step.op.groups != 1) return;
  const ChannelFormat format = step.product_format();
  const Matrix windows = window_matrix(step.source, *window, format);
  if (!is_affordable(windows, *window)) return;
  const bool is_complete = step.is_complete_with_sums(step.result.shape, format);
  const Matrix sums{windows.rows, step.result.channels(), is_complete ? format : ChannelFormat::float32};
  const Product product(windows, {sums.columns, windows.columns, format}, sums, false);
  append_methods(methods, product, [=](Schedule& schedule, const ConvolutionStep& own, const auto& algorithm) {
    const Array weights = weight_matrix(schedule, own), source = windows_of(schedule, own.source, *window, format);
    const Array result = is_complete ? own.result : schedule.scratch(own.result.shape, sums.format);
    product.add(schedule, algorithm, source, weights, result);
    if (!is_complete) own.add_epilogue(schedule, result);
  });
}

void find_cublas_methods(const WeightGradientStep& step, Methods<WeightGradientStep>& methods) {
  const ChannelFormat format = step.product_format();
  const Matrix windows = window_matrix(step.source, step.op.window, format);
  if (step.op.groups != 1 || !is_affordable(windows, step.op.window)) return;
  const Matrix sums{step.incoming.channels(), windows.columns, ChannelFormat::float32};
  const Product product({windows.rows, sums.rows, format}, windows, sums, true);
  append_methods(methods, product, [=](Schedule& schedule, const WeightGradientStep& own, const auto& algorithm) {
    const bool is_complete = library_can_write(own.result, own.result.shape, sums.format);
    const Array incoming = staged(schedule, own.incoming, format, sums.rows, true),
                source = windows_of(schedule, own.source, own.op.window, format);
    const Array result = is_complete ? own.result : schedule.scratch(own.result.shape, sums.format);
    product.add(schedule, algorithm, incoming, source, result);
    if (!is_complete) add_copy(schedule, result, own.result);
  });
}

}  // namespace mpsnn::cuda
