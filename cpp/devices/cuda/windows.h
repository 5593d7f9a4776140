#pragma once

#include "devices/cuda/schedule.h"
#include "ops/pooling.h"
#include "ops/resample.h"

namespace mpsnn::cuda {

void add_pooling(Schedule& schedule, const Pooling& op, const Array& source, const Array& result);
void add_max_pooling_gradient(Schedule& schedule, const Window& window, const Array& incoming, const Array& source,
                              const Array& result);
void add_resample(Schedule& schedule, const Resample& op, const Array& source, const Array& result);

}  // namespace mpsnn::cuda
