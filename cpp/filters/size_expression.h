#pragma once

#include <optional>
#include <vector>

#include "mpsnn/attribute.h"
#include "ops/value.h"

namespace mpsnn {

/// An integer, or text that computes one from the sizes of a node's sources, such as "(x0[1] + 1) / 2".
/// `x1[2]` is axis 2 of source 1. It has + - * / %, min(a, b), max(a, b) and brackets; division rounds down.
class SizeExpression {
 public:
  static constexpr size_t max_length = 4096;
  static constexpr int max_nesting = 64;

  SizeExpression(const Attribute& attribute, size_t source_count);
  static std::vector<SizeExpression> list(const Attribute::List& attributes, size_t source_count);

  /// Its value, if it reads no source.
  std::optional<int64_t> constant() const;
  int64_t operator()(Values sources) const;

 private:
  class Parser;
  /// '#' pushes `number`, 'x' pushes axis `number` of `source`, '<' and '>' are min and max.
  struct Token {
    char operation;
    int64_t number = 0;
    size_t source = 0;
  };
  std::vector<Token> postfix_;
};

}  // namespace mpsnn
