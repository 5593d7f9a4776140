#include "ops/builder.h"

namespace mpsnn {
namespace {

Shape pooled(const Shape& source, const Window& window) {
  return {source[0], window.rows.result, window.columns.result, source[3]};
}

Taps as_taps(const WindowAxis& axis, bool average) {
  Taps taps(axis.source);
  for (int64_t index = 0; index < axis.result; ++index) {
    for (int64_t tap = axis.first_tap_from(index, 0); tap < axis.first_tap_from(index, axis.source); ++tap) {
      taps.add(axis.position(index, tap), average ? 1.0 / static_cast<double>(axis.counted(index)) : 1.0);
    }
    taps.finish_result();
  }
  return taps;
}

Value spread(Value gradient, const Window& window, bool average) {
  return as_resample(window, average).gradient({gradient, {}, {}, 0});
}

}  // namespace

Resample as_resample(const Window& window, bool average) {
  return {as_taps(window.rows, average), as_taps(window.columns, average)};
}

std::string Pooling::describe() const {
  return type == Type::max ? "max_pooling" : type == Type::average ? "average_pooling" : "sum_pooling";
}

Shape Pooling::infer(Shapes operands) const { return pooled(operands[0], window); }

Value Pooling::gradient(const Backward& backward) const {
  if (type == Type::max) return add_step(MaxPoolingGradient{window}, {backward.incoming, backward.operands[0]});
  return spread(backward.incoming, window, type == Type::average);
}

Shape L2Pooling::infer(Shapes operands) const { return pooled(operands[0], window); }

Value L2Pooling::decompose(Values operands) const {
  return sqrt(add_step(Pooling{Pooling::Type::sum, window}, {operands[0] * operands[0]}));
}

Value L2Pooling::gradient(const Backward& backward) const {
  // A window of zeros gets the subgradient zero, not 0 / 0.
  const Value norm = backward.result;
  return backward.operands[0] * spread(where(norm, backward.incoming / norm), window, false);
}

}  // namespace mpsnn
