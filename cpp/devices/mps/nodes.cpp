#include "devices/mps/nodes.h"

#include <cmath>

namespace mpsnn::mps {
namespace {

using Kind = std::optional<NodeKind>;
using Operands = std::span<const ValueInfo* const>;

constexpr Kind when(bool condition, NodeKind kind) { return condition ? Kind(kind) : std::nullopt; }

template <class Predicate>
bool on_both_axes(const Window& window, const Predicate& holds) {
  return holds(window.rows) && holds(window.columns);
}

bool is_dense(const WindowAxis& axis) { return axis.dilation == 1; }
bool stays_inside(const WindowAxis& axis) { return axis.before <= 0 && axis.after() <= 0; }
bool always_touches(const WindowAxis& axis) { return std::max(axis.before, axis.after()) < axis.extent(); }
bool counts_all(const WindowAxis& axis) {
  return axis.counted_before >= axis.before && axis.counted_after >= axis.after();
}
bool counts_inside(const WindowAxis& axis) {
  return (axis.counted_before == 0 || axis.before <= 0) && (axis.counted_after == 0 || axis.after() <= 0);
}
bool covers_source(const WindowAxis& axis) {
  return axis.result == 1 && axis.before == 0 && axis.taps == axis.source && axis.stride == 1 && is_dense(axis);
}

/// A pool's default edge mode is clamp, under which an average shrinks its window to the image.
bool clamps(const Pooling& op) { return op.type == Pooling::Type::max || on_both_axes(op.window, counts_inside); }

template <class T>
Kind kind_of(const T&, Operands, const ValueInfo&) {
  return {};
}

Kind kind_of(const Convolution& op, Operands operands, const ValueInfo&) {
  if (op.has_scale || op.has_residual || op.neuron != Formula{}) return {};
  const Shape& weights = operands[1]->shape;
  if (op.transposed) return when(op.groups == 1 && on_both_axes(op.window, is_dense), NodeKind::convolution_transpose);
  if (op.groups == 1) return on_both_axes(op.window, covers_source) ? NodeKind::fully_connected : NodeKind::convolution;
  if (weights[3] == 1 && weights[0] == op.groups) return NodeKind::depthwise_convolution;
  return when(weights[3] % 4 == 0 && weights[0] / op.groups % 4 == 0, NodeKind::convolution);
}

Kind kind_of(const Pooling& op, Operands, const ValueInfo&) {
  if (!is_one_node(op)) return {};
  if (op.type == Pooling::Type::average) return NodeKind::average_pooling;
  return on_both_axes(op.window, is_dense) ? NodeKind::max_pooling : NodeKind::dilated_max_pooling;
}

Kind kind_of(const Map& op, Operands operands, const ValueInfo& result) {
  using enum Function;
  const auto [function, a, b, c] = op.formula;
  const Shape& shape = result.shape;
  if (operands[0]->shape != shape || !std::isfinite(a) || !std::isfinite(b) || !std::isfinite(c)) return {};
  // MPS has been seen to ignore an arithmetic node's properties, and broadcasting needs its strides.
  const bool is_pair = operands.size() == 2 && operands[1]->shape == shape;
  // The unused lanes of a texture hold zeros, which must not turn into NaN or infinity.
  const bool fills_lanes = shape[-1] % 4 == 0;
  switch (function) {
    case relu:
    case sigmoid:
    case hard_sigmoid:
    case tanh:
    case absolute:
    case soft_sign:
    case elu:
    case relun:
    case gelu: return NodeKind::neuron;
    // A product with zero is how a program finds NaN, which MPS's fast arithmetic need not keep.
    case linear: return when(a != 0, NodeKind::neuron);
    case exponential: return when(c > 0, NodeKind::neuron);
    case logarithm: return when(fills_lanes, NodeKind::neuron);
    case prelu: return when(operands[1]->constant && operands[1]->shape == Shape{shape[-1]}, NodeKind::prelu);
    case add: return when(is_pair, NodeKind::addition);
    case subtract: return when(is_pair, NodeKind::subtraction);
    case multiply: return when(is_pair, NodeKind::multiplication);
    case divide: return when(is_pair && fills_lanes, NodeKind::division);
    default: return {};
  }
}

/// MPS leaves ones in the gaps, so only a concatenation that has none is a node.
Kind kind_of(const Concatenation& op, Operands operands, const ValueInfo& result) {
  const auto fills_slices = [&](const ValueInfo* operand) {
    const int64_t channels = operand->shape[-1];
    return channels % 4 == 0 && op.room_for(operand->shape) == channels && operand->format == result.format;
  };
  return when(op.axis == result.shape.rank() - 1 && operands.size() > 1 && std::ranges::all_of(operands, fills_slices),
              NodeKind::concatenation);
}

Kind kind_of(const Normalization& op, Operands, const ValueInfo&) {
  return when(op.statistics == Normalization::Statistics::batch && op.epsilon > 0, NodeKind::batch_normalization);
}

Kind kind_of(const WindowNormalization& op, Operands, const ValueInfo&) {
  return when(op.type == WindowNormalization::Type::cross_channel && op.alpha >= 0 && op.delta > 0,
              NodeKind::cross_channel_normalization);
}

Kind kind_of(const Softmax& op, Operands, const ValueInfo&) {
  return op.logarithm ? NodeKind::log_softmax : NodeKind::softmax;
}

Kind kind_of(const Mean&, Operands operands, const ValueInfo& result) {
  return when(result.shape.rank() == 4 && result.shape == reduced(operands[0]->shape, pixel_axes),
              NodeKind::spatial_mean);
}

Kind kind_of(const GramMatrix&, Operands, const ValueInfo&) { return NodeKind::gram_matrix; }

Kind kind_of(const Resize& op, Operands operands, const ValueInfo&) {
  const auto matches = [&](const Resize::Axis& axis, int64_t source) {
    if (axis.result % source != 0) return false;
    const auto size = static_cast<double>(source), factor = static_cast<double>(axis.result) / size;
    const auto is_near = [](double x, double y) { return std::abs(x - y) < 1e-12; };
    if (op.method == Resize::Method::nearest) {
      return is_near(axis.step, 1 / factor) && axis.start >= 0 && axis.start < 0.99 / factor;
    }
    if (aligns_corners(op)) return source > 1 && is_near(axis.step, (size - 1) / (size * factor - 1));
    return is_near(axis.step, 1 / factor) && is_near(axis.start, 0.5 / factor - 0.5);
  };
  if (!matches(op.rows, operands[0]->shape[1]) || !matches(op.columns, operands[0]->shape[2])) return {};
  if (op.method == Resize::Method::nearest) return NodeKind::nearest_upsampling;
  return when(op.method == Resize::Method::bilinear, NodeKind::bilinear_upsampling);
}

Kind kind_of(const Pad& op, Operands operands, const ValueInfo& result) {
  const Shape& source = operands[0]->shape;
  if (source.rank() != 4 || source[0] != result.shape[0] || source[3] != result.shape[3]) return {};
  const bool mirrors = op.mode == EdgeMode::mirror || op.mode == EdgeMode::mirror_with_edge;
  const auto reflects_once = [&](int axis) { return std::max(op.before[axis], op.after[axis]) < source[axis]; };
  return when(std::isfinite(op.fill) && (!mirrors || (reflects_once(1) && reflects_once(2))), NodeKind::pad);
}

/// Whether the gradient node is the true derivative. At a kink, MPS may not take the side that we do.
bool has_true_gradient(NodeKind kind, const Op& op) {
  using enum NodeKind;
  if (kind == neuron) {
    const Function function = op.as<Map>()->formula.function;
    return function == Function::sigmoid || function == Function::tanh || function == Function::soft_sign;
  }
  constexpr NodeKind trusted[] = {convolution,     depthwise_convolution, fully_connected,   max_pooling,
                                  average_pooling, dilated_max_pooling,   softmax,           log_softmax,
                                  spatial_mean,    batch_normalization,   nearest_upsampling};
  return std::ranges::count(trusted, kind) > 0;
}

/// The bits of a stock policy for one axis: its size, and `remainder_after` if an odd pixel of padding goes last.
std::optional<unsigned> stock_bits(const WindowAxis& axis, PaddingMethod size, PaddingMethod remainder_after) {
  const int64_t reach = size == PaddingMethod::size_same ? axis.source : axis.source - axis.taps + 1;
  const int64_t excess = axis.after() - axis.before;
  // Apple's headers leave open how stock policies treat dilation and pixels that no window reads.
  if (!is_dense(axis) || axis.before < 0 || axis.after() < 0 || std::abs(excess) > 1) return {};
  if (axis.result != ceil_divide(reach, axis.stride)) return {};
  return static_cast<unsigned>(size) | (excess > 0 ? static_cast<unsigned>(remainder_after) : 0);
}

std::optional<PaddingMethod> stock_method(const Window& window) {
  for (const PaddingMethod size : {PaddingMethod::size_valid_only, PaddingMethod::size_same}) {
    const auto rows = stock_bits(window.rows, size, PaddingMethod::add_remainder_to_bottom_left);
    const auto columns = stock_bits(window.columns, size, PaddingMethod::add_remainder_to_top_right);
    if (rows && columns) return static_cast<PaddingMethod>(*rows | *columns);
  }
  return {};
}

NodePadding sliding(const Window& window, EdgeMode edge_mode, bool is_default_mode) {
  // An MPS offset names the window's centre, not its corner.
  const auto offset = [](const WindowAxis& axis) { return axis.extent() / 2 - axis.before; };
  return {.result = {window.rows.result, window.columns.result},
          .offset = {offset(window.rows), offset(window.columns)},
          .kernel_offset = 0,
          .edge_mode = edge_mode,
          .stock = is_default_mode ? stock_method(window) : std::nullopt};
}

}  // namespace

std::optional<Shape> image_shape(const Shape& shape) {
  const Shape image = shape.rank() == 2 ? Shape{shape[0], 1, 1, shape[1]} : shape;
  if (image.rank() != 4 || std::max(image[1], image[2]) > max_side || image[3] > max_channels) return {};
  return image;
}

bool has_parameters(NodeKind kind) {
  return kind <= NodeKind::convolution_transpose || kind == NodeKind::batch_normalization || kind == NodeKind::prelu;
}

bool is_one_node(const Pooling& pooling) {
  const Window& window = pooling.window;
  // Repeating the edge changes no maximum only if the window holds that edge pixel too.
  if (pooling.type == Pooling::Type::max) {
    return on_both_axes(window, on_both_axes(window, is_dense) ? always_touches : stays_inside);
  }
  return pooling.type == Pooling::Type::average && on_both_axes(window, is_dense) &&
         on_both_axes(window, always_touches) && (clamps(pooling) || on_both_axes(window, counts_all));
}

Forward forward_of(const Step& step) {
  if (const auto* gradient = step.op.as<Gradient>()) return {*gradient->forward, std::span(step.inputs).subspan(2)};
  return {step.op, step.inputs};
}

std::optional<NodeKind> node_for(const Program& program, const Step& step) {
  const bool is_gradient = step.op.as<Gradient>();
  const Forward forward = forward_of(step);
  const ValueInfo& result = program.values[is_gradient ? step.inputs[0] : step.outputs[0]];
  std::vector<const ValueInfo*> operands;
  for (const ValueId operand : forward.operands) operands.push_back(&program.values[operand]);
  if (!image_shape(result.shape) || !image_shape(operands[0]->shape)) return {};
  const Kind kind = forward.op.visit([&](const auto& op) { return kind_of(op, operands, result); });
  return kind && is_gradient && !has_true_gradient(*kind, forward.op) ? std::nullopt : kind;
}

std::optional<NodeKind> choose_node(const Program& program, const Step& step, const std::vector<bool>& is_image) {
  const Kind kind = node_for(program, step);
  if (!kind || *kind < NodeKind::neuron || step.op.as<Gradient>()) return kind;
  // Steps that serve no node are a trainer's own, and its 4-D arrays are weights.
  return when(!step.nodes.empty() && std::ranges::any_of(step.inputs, [&](ValueId input) { return is_image[input]; }),
              *kind);
}

std::vector<bool> source_images(const Program& program) {
  std::vector<bool> is_image(program.values.size());
  for (const ValueId input : program.inputs) is_image[input] = program.values[input].shape.rank() == 4;
  return is_image;
}

std::optional<NodePadding> padding_for(const Op& op) {
  if (const auto* pooling = op.as<Pooling>()) {
    return sliding(pooling->window, clamps(*pooling) ? EdgeMode::clamp : EdgeMode::zero, clamps(*pooling));
  }
  const auto* convolution = op.as<Convolution>();
  if (!convolution) return {};
  if (!convolution->transposed) return sliding(convolution->window, EdgeMode::zero, true);
  const auto& [rows, columns] = convolution->window;
  const auto offset = [](const WindowAxis& axis) { return axis.taps / 2 - axis.taps + 1 + axis.before; };
  return NodePadding{{rows.source, columns.source}, 0, {offset(rows), offset(columns)}, EdgeMode::zero, {}};
}

}  // namespace mpsnn::mps
