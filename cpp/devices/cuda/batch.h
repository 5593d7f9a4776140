#pragma once

#include "devices/cuda/schedule.h"
#include "ops/program.h"

// A network has hundreds of parameters, most of them tiny. Their updates share one launch.

namespace mpsnn::cuda {

/// Moves to the end of a program the steps that a Batch can take and that no other step waits for, with those that
/// can run together side by side. Returns the index of the first.
size_t postpone_batchable_steps(Program& program);

/// Elementwise steps over float32 arrays that have one element or all of them, and sums of whole arrays.
class Batch {
 public:
  struct Member {
    const Elementwise* op;
    std::vector<Array> operands, results;
  };

  /// Whether a postponed step is independent of the members.
  bool can_take(const Member& member) const;
  void take(Member member) { members_.push_back(std::move(member)); }

  void add_to(Schedule& schedule) const;

 private:
  std::vector<Member> members_;
};

}  // namespace mpsnn::cuda
