#include "filters/families.h"

namespace mpsnn {
namespace {

using Kind = WindowRequest::Kind;

Filter pooling(Setup& setup, Kind kind) {
  setup.expect_sources(1);
  WindowRequest request{kind, setup.pair("kernel")};
  // As in MPS, a kernel size alone also sets the stride, and in a dilated pool the dilation.
  const bool only_size = !setup.has("stride") && !(kind == Kind::dilated_max && setup.has("dilation"));
  request.stride = setup.pair("stride", request.size);
  if (kind == Kind::dilated_max) request.dilation = setup.pair("dilation", only_size ? request.size : 1);
  // Only other frameworks dilate an average.
  if (kind == Kind::average || kind == Kind::l2) request.dilation = setup.pair("dilation", 1);

  const auto resolve = [=](Site& site) {
    const Placement placed = site.place(request);
    if (kind == Kind::l2) return add_step(L2Pooling{placed.window}, {placed.source});
    return add_step(Pooling{kind == Kind::average ? Pooling::Type::average : Pooling::Type::max, placed.window},
                    {placed.source});
  };
  return {.resolve = resolve,
          .known = {.channels = setup.known(0).channels},
          .geometry = Filter::Geometry::window,
          .keeps_channels = true};
}

}  // namespace

void add_pooling_kinds(Kinds& kinds) {
  kinds["PoolingMax"] = [](Setup& setup) { return pooling(setup, Kind::max); };
  kinds["PoolingAverage"] = [](Setup& setup) { return pooling(setup, Kind::average); };
  kinds["PoolingL2Norm"] = [](Setup& setup) { return pooling(setup, Kind::l2); };
  kinds["DilatedPoolingMax"] = [](Setup& setup) { return pooling(setup, Kind::dilated_max); };
}

}  // namespace mpsnn
