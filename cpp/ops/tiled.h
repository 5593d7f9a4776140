#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/value.h"

namespace mpsnn {

struct Program;

/// Several steps that run a tile at a time, so that what passes between them stays in the cache. A tile is some
/// images of a batch, some rows of an image, or some channels. A device makes these for itself, last of all.
struct Tiled {
  struct Tile {
    /// Which of the bodies computes it. A body's inputs and outputs are parts of the step's, in order.
    size_t body;
    /// For each input and then each output, the pixel at which the tile's part starts.
    std::vector<int64_t> first_pixels;
  };
  struct Plan {
    /// The steps at their full size.
    std::shared_ptr<const Program> whole;
    std::vector<std::shared_ptr<const Program>> bodies;
    std::vector<Tile> tiles;
    /// For each output, whether it is the sum of what the tiles give, rather than made of their parts.
    std::vector<bool> is_summed;
    /// Whether a tile is whole images, which may be cut further.
    bool is_batched;
  };
  std::shared_ptr<const Plan> plan;

  std::string describe() const { return "tiled"; }
  std::vector<Shape> infer(Shapes operands) const;
  bool operator==(const Tiled&) const = default;
};

}  // namespace mpsnn
