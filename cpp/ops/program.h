#pragma once

#include <variant>
#include <vector>

#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/gradient.h"
#include "ops/layout.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/resample.h"
#include "ops/tiled.h"

namespace mpsnn {

/// What a step does. Every op has describe() and infer(), its shape rule. One that has decompose() is defined by
/// it, and a device may take it whole or in parts. The rest are primitives, which every device implements.
struct Op {
  std::variant<
      // Primitives. fuse_elementwise() turns every Map and Reduce into an Elementwise.
      Convolution, ConvolutionWeightGradient, Pooling, MaxPoolingGradient, Map, Reduce, Elementwise, Moments, Resample,
      Gather, Scatter, Concatenation, Reshape, Random,
      // Whole ops.
      L2Pooling, Mean, ArgumentOf, Softmax, Normalization, WindowNormalization, GramMatrix, Resize, Pad, Gradient,
      Alias,
      // Only in the programs of a device that makes it.
      Tiled>
      typed;

  template <class T>
    requires(!std::same_as<T, Op>)
  Op(T op) : typed(std::move(op)) {}

  template <class T>
  const T* as() const {
    return std::get_if<T>(&typed);
  }
  template <class Visitor>
  decltype(auto) visit(Visitor&& visitor) const {
    return std::visit(std::forward<Visitor>(visitor), typed);
  }

  std::string describe() const;
  bool operator==(const Op& other) const;
};

/// An array in a program: an input, a constant, or the output of one step.
struct ValueInfo {
  Shape shape;
  /// Steps compute in float32 whatever their operands' formats, and round to this one.
  ChannelFormat format = ChannelFormat::float32;
  /// An index into Program::steps, or -1.
  int64_t producer = -1;
  /// A constant's elements: float32, on the host.
  Tensor constant = {};
  /// Constants with the same version hold the same elements, so it keys packed copies.
  uint64_t version = 0;
};

struct Step {
  Op op;
  std::vector<ValueId> inputs, outputs;
  /// The nodes that it serves, as indices into Program::node_names.
  std::vector<size_t> nodes;
};

/// A resolved graph: every size is known and all padding is numbers. Each step follows those that it reads.
struct Program {
  std::vector<ValueInfo> values;
  std::vector<Step> steps;
  std::vector<ValueId> inputs, outputs;
  /// Such as `Convolution "stem"`, for messages.
  std::shared_ptr<const std::vector<std::string>> node_names;

  /// The step that computes a value, or null.
  const Step* producer(ValueId value) const {
    return values[value].producer < 0 ? nullptr : &steps[values[value].producer];
  }
  /// For each value, how often steps read it, plus how often it is an output.
  std::vector<int> use_counts() const;
  /// Floating-point operations of a step, with a convolution counted as direct.
  double operations(const Step& step) const;
};

/// Numbers a new constant or a new value of a parameter.
uint64_t next_version();

}  // namespace mpsnn
