#include "filters/families.h"

namespace mpsnn {
namespace {

Filter source_gradient(Setup& setup) {
  const NodeState& forward = forward_of(setup);
  const auto index =
      static_cast<size_t>(setup.integer("source_index", 0, 0, std::ssize(forward.description.sources) - 1));
  if (index >= forward.filter->operands) fail("source ", index, " lends only a state or a size, so it has no gradient");
  return {.resolve =
              [=](Site& site) {
                const ResolvedNode& resolved = site.forward(1);
                return backpropagate(resolved.differentiable, site.source(0), {&resolved.sources[index], 1})[0];
              },
          .known = forward.description.sources[index].state()->filter->known,
          .derivative = Filter::Derivative::none};
}

Filter parameter_gradient(Setup& setup) {
  const std::string name = setup.string("parameter");
  if (!forward_of(setup).description.parameters.contains(name)) fail("the forward filter has no ", name);
  return {.resolve =
              [=](Site& site) {
                const ResolvedNode& resolved = site.forward(1);
                return backpropagate(resolved.differentiable, site.source(0), {&resolved.parameters.at(name), 1})[0];
              },
          .derivative = Filter::Derivative::none,
          .full_precision = true,
          .is_weights = true};
}

Filter initial_gradient(Setup& setup) {
  setup.expect_sources(1);
  return {.resolve = [](Site& site) { return broadcast_to(site.builder().scalar(1), site.source().shape()); },
          .known = setup.known(0),
          .derivative = Filter::Derivative::zero};
}

}  // namespace

const NodeState& forward_of(Setup& setup) {
  setup.expect_sources(2);
  const NodeState& forward = setup.source(1);
  const std::string name = node_name(forward.description);
  if (forward.filter->derivative == Filter::Derivative::own)
    fail(name, " has no gradient filter: its result is the gradient");
  if (forward.is_source() || forward.filter->derivative != Filter::Derivative::defined) fail(name, " has no gradient");
  if (setup.kind() != "ParameterGradient" && setup.kind() != forward.gradient_kind()) {
    fail("the gradient of ", name, " is a ", forward.gradient_kind(), "Node");
  }
  return forward;
}

void add_gradient_kinds(Kinds& kinds) {
  kinds["Gradient"] = source_gradient;
  kinds["ParameterGradient"] = parameter_gradient;
  kinds["InitialGradient"] = initial_gradient;
}

}  // namespace mpsnn
