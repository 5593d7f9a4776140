#pragma once

#include "devices/cuda/schedule.h"
#include "devices/device.h"

namespace mpsnn::cuda {

/// A program as tasks for the GPU.
struct Lowered {
  /// A place in one of the caller's arrays. A run writes its address into the table before the tasks start.
  struct Slot {
    bool is_output;
    size_t index;
    int64_t offset;
  };

  Lowered(const Program& program, bool optimize);

  Schedule schedule;
  std::vector<Slot> slots;
  Array table;
  std::vector<StepReport> steps;
  /// For each step, the end of its tasks.
  std::vector<size_t> task_ends;
};

}  // namespace mpsnn::cuda
