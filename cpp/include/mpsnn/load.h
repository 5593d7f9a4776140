#pragma once

#include "mpsnn/graph.h"

namespace mpsnn {

/// For each Padding::class_name(), the function that makes the policy from what its encode() gave.
using PaddingClasses =
    std::map<std::string, std::function<std::shared_ptr<const Padding>(const Attributes&)>, std::less<>>;

/// GraphOptions for a model file, which itself holds the format and whether it trains.
struct LoadOptions {
  std::string device = "auto";
  std::optional<ChannelFormat> format = {};
  int threads = 0;
  std::optional<bool> training = {};
  bool optimize = true;
  bool verify = true;
  /// The custom padding policies that the file may hold.
  PaddingClasses allowed_classes = {};
};

/// Reads what Graph::save() wrote, in C++ or in Python. It throws Error for a file that is damaged, foreign or too
/// new, and std::filesystem::filesystem_error for one that cannot be read.
Graph load(const std::string& path, const LoadOptions& options = {});

}  // namespace mpsnn
