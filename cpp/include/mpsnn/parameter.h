#pragma once

#include <cstdint>
#include <memory>

#include "mpsnn/tensor.h"

namespace mpsnn {

/// Seeds the fresh weights and dropout masks of the nodes that are made from now on.
void seed(uint64_t seed);

struct ParameterState;

/// A handle to float32 weights or statistics. Nodes that are given the same Parameter share it, and every graph
/// over those nodes sees its current value. Safe to use from several threads.
class Parameter {
 public:
  /// Copies `value`.
  Parameter(const Tensor& value);
  explicit Parameter(std::shared_ptr<ParameterState> state) : state_(std::move(state)) {}

  /// Fresh weights have no value until the shape of their node's source is known.
  bool has_value() const;
  Shape shape() const;
  /// The current value, on the host. It never changes, and must not be written to.
  Tensor value() const;
  /// Copies `value`, which must have the current shape. Runs under way keep the value that they started with.
  void assign(const Tensor& value) const;
  /// An independent parameter that starts from the same value.
  Parameter copy() const;

  ParameterState* state() const { return state_.get(); }
  bool operator==(const Parameter&) const = default;

 private:
  std::shared_ptr<ParameterState> state_;
};

}  // namespace mpsnn
