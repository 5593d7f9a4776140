#pragma once

#include <array>

#include "devices/cpu/operator.h"

namespace mpsnn::cpu {

/// Runs of pixels that a copy or a transform will soon touch. They are handed out to the products, which are long
/// enough to hide the trip to memory that those alone would wait for.
class Lookahead {
 public:
  void add(Upcoming run) {
    if (run.count <= 0 || count_ == std::ssize(runs_)) return;
    runs_[count_++] = run;
    left_ += run.count;
  }

  /// The share of one product, when `products` are still to come.
  Upcoming next(int64_t products) {
    if (done_ == count_) return {};
    Upcoming& run = runs_[done_];
    const Upcoming share{run.data, ceil_divide(run.count, std::max<int64_t>(run.count * products / left_, 1))};
    run = {run.data + share.count, run.count - share.count};
    left_ -= share.count;
    done_ += run.count == 0;
    return share;
  }

 private:
  std::array<Upcoming, 64> runs_;
  int64_t count_ = 0, done_ = 0, left_ = 0;
};

}  // namespace mpsnn::cpu
