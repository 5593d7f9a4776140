#include "ops/program.h"

namespace mpsnn {

std::vector<Shape> Tiled::infer(Shapes) const {
  std::vector<Shape> shapes;
  for (const ValueId output : plan->whole->outputs) shapes.push_back(plan->whole->values[output].shape);
  return shapes;
}

}  // namespace mpsnn
