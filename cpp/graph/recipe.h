#pragma once

#include <optional>
#include <vector>

#include "mpsnn/parameter.h"
#include "ops/program.h"

namespace mpsnn {

struct TensorType {
  Shape shape;
  ChannelFormat format = ChannelFormat::float32;

  bool operator==(const TensorType&) const = default;
};

/// A source that holds class indices, to be checked on the host before each run.
struct LabelCheck {
  size_t source;
  int64_t classes;
  std::optional<int64_t> ignored;
  std::string node_name;

  void operator()(const Tensor& labels) const;
};

/// A network resolved for one set of source shapes. It holds no weights, so it outlives any change to them.
/// The program's inputs are the sources, the variables, whatever its maker adds, then the counter if it is used.
struct Recipe {
  Program program;
  /// Parameters to compile in as constants, and the value that each becomes.
  std::vector<Parameter> constants;
  std::vector<ValueId> constant_values;
  /// Parameters that are fed to each run.
  std::vector<Parameter> variables;
  std::vector<LabelCheck> label_checks;
  bool uses_counter = false;
};

}  // namespace mpsnn
