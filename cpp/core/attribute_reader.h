#pragma once

#include <optional>
#include <set>
#include <span>
#include <string_view>

#include "mpsnn/attribute.h"

namespace mpsnn {

/// The largest kernel size, stride, dilation, pad or scale factor. Products of two stay far from overflow.
inline constexpr int64_t max_extent = int64_t{1} << 24;

/// Turns plain data into checked, typed values. A null attribute counts as missing. Reading one writes back its
/// default or its canonical form, so that what has been read is complete.
class AttributeReader {
 public:
  explicit AttributeReader(Attributes& attributes) : attributes_(attributes) {}

  bool has(std::string_view key);
  /// The raw value of a required attribute.
  const Attribute& get(std::string_view key) { return find(key, std::nullopt); }
  void set(std::string_view key, Attribute value);
  /// Drops an attribute that has done its work, such as the order that weights came in.
  void erase(std::string_view key);

  bool flag(std::string_view key, bool fallback);
  /// Any number but NaN.
  double number(std::string_view key, std::optional<double> fallback = {});
  double number_in(std::string_view key, std::optional<double> fallback, double least, double most);
  float real(std::string_view key, std::optional<double> fallback = {}) {
    return static_cast<float>(number(key, fallback));
  }
  int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}, int64_t least = 1,
                  int64_t most = Shape::max_elements);
  std::optional<int64_t> optional_integer(std::string_view key, int64_t least = 1);
  /// One integer for both axes, or two.
  Pair pair(std::string_view key, std::optional<Pair> fallback = {}, int64_t least = 1);
  std::string string(std::string_view key, std::optional<std::string> fallback = {});
  const Attribute::List& list(std::string_view key);
  std::vector<double> numbers(std::string_view key);
  /// At most Shape::max_rank integers.
  Shape integers(std::string_view key, int64_t least = -Shape::max_elements);

  /// An enum whose values count from zero, given by name or by number.
  template <class Enum>
  Enum choice(std::string_view key, std::span<const std::string_view> names, std::optional<Enum> fallback = {}) {
    const auto index = fallback ? std::optional(static_cast<size_t>(*fallback)) : std::nullopt;
    return static_cast<Enum>(choice_index(key, names, index));
  }

  /// Throws if there is an attribute that nothing asked for.
  void finish();

 private:
  Attribute& find(std::string_view key, std::optional<Attribute> fallback);
  size_t choice_index(std::string_view key, std::span<const std::string_view> names, std::optional<size_t> fallback);

  Attributes& attributes_;
  std::set<std::string, std::less<>> asked_;
};

}  // namespace mpsnn
