#include "graph/filter.h"

#include "core/text.h"
#include "graph/node_state.h"

namespace mpsnn {

void Setup::expect_sources(size_t least, size_t most) const {
  if (source_count() < least) fail("needs ", least, least == 1 ? " source" : " sources", ", got ", source_count());
  if (source_count() > most) fail("takes at most ", most, most == 1 ? " source" : " sources", ", got ", source_count());
}

const NodeState& Setup::source(size_t index) const { return *description_.sources[index].state(); }

KnownShape Setup::known(size_t index) const {
  const Padding* policy = description_.padding.get();
  const KnownShape& known = source(index).filter->known;
  if (!policy) return known;
  return is_built_in(*policy) ? KnownShape{.channels = known.channels} : KnownShape{};
}

std::optional<Parameter> Setup::parameter(const std::string& name) {
  known_parameters_.insert(name);
  const auto found = description_.parameters.find(name);
  return found == description_.parameters.end() ? std::nullopt : std::optional(found->second);
}

void Setup::set_parameter(const std::string& name, const Parameter& parameter) {
  known_parameters_.insert(name);
  description_.parameters.insert_or_assign(name, parameter);
}

std::optional<Tensor> Setup::take_parameter(const std::string& name) {
  const auto entry = description_.parameters.extract(name);
  return entry ? std::optional(entry.mapped().value()) : std::nullopt;
}

void Setup::per_channel(const std::string& name, std::optional<float> fresh_value, std::optional<int64_t>& channels) {
  if (!parameter(name) && fresh_value) set_parameter(name, fresh_parameter({.offset = *fresh_value}));
  const auto found = parameter(name);
  if (!found) return;
  if (channels) initialize(*found, {*channels});
  if (!found->has_value()) return;
  const Shape shape = found->shape();
  if (!channels) channels = shape.elements();
  if (shape.elements() != *channels || (shape.rank() > 0 && std::ranges::max(shape) != *channels)) {
    fail(name, " must hold one value for each of ", *channels, " channels, got the shape ", shape);
  }
  if (shape.rank() != 1) set_parameter(name, found->value().reshaped({*channels}));
}

void Setup::finish() {
  AttributeReader::finish();
  for (const auto& [name, parameter] : description_.parameters) {
    if (!known_parameters_.contains(name)) fail("takes no ", name);
  }
}

}  // namespace mpsnn
