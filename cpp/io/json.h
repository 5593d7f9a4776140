#pragma once

#include <string_view>

#include "mpsnn/attribute.h"

// Plain data as strict JSON, which has no infinities: a number that is not finite becomes {"$float": "inf"}, "-inf"
// or "nan". A key of the data's own that starts with $ gets a second one.

namespace mpsnn::io {

inline constexpr size_t max_json_nesting = 64;

std::string to_json(const Attributes& data);
Attributes from_json(std::string_view text);

}  // namespace mpsnn::io
