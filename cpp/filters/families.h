#pragma once

#include "core/text.h"
#include "graph/resolver.h"

namespace mpsnn {

void add_arithmetic_kinds(Kinds& kinds);
void add_convolution_kinds(Kinds& kinds);
void add_gradient_kinds(Kinds& kinds);
void add_layout_kinds(Kinds& kinds);
void add_loss_kinds(Kinds& kinds);
void add_neuron_kinds(Kinds& kinds);
void add_normalization_kinds(Kinds& kinds);
void add_pooling_kinds(Kinds& kinds);
void add_reduction_kinds(Kinds& kinds);
void add_resize_kinds(Kinds& kinds);

/// A filter with one source, whose result has that source's shape.
Filter pointwise_filter(Setup& setup, std::function<Value(Site&)> resolve);

/// Checks a gradient filter's two sources, the gradient and the forward filter, and returns the second.
const NodeState& forward_of(Setup& setup);

/// `axis`, which may count from the end, as a position in `shape`.
int axis_in(const Shape& shape, int64_t axis);

}  // namespace mpsnn
