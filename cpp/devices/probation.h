#pragma once

#include <atomic>
#include <mutex>

#include "devices/device.h"

namespace mpsnn {

/// Whether a device has been compared with the CPU yet, for the programs that share this.
struct Verdict {
  std::atomic<bool> is_in = false;
};

/// A small program to compare devices by. Each of its inputs is the start of the real program's input at the same
/// position, but for the counter, which is the last of both.
struct Trial {
  Program program;
  bool uses_counter;
  std::shared_ptr<Verdict> verdict;
};

/// A device that is not yet trusted, and that works in the host's memory. If it refuses a program or disagrees with
/// the CPU, "auto" warns once and uses the CPU from then on. A device that was asked for by name throws.
class Probation final : public Device, public std::enable_shared_from_this<Probation> {
 public:
  Probation(std::shared_ptr<Device> device, const GraphOptions& options);

  std::string name() const override { return current().name(); }
  std::unique_ptr<Executable> compile(Program program) override { return compile(std::move(program), {}); }
  /// The first run tries `trial` on both devices beforehand, unless its verdict is in by then.
  std::unique_ptr<Executable> compile(Program program, std::optional<Trial> trial);
  bool verifies() const { return verifies_ && !has_failed_; }

  Tensor allocate_result(const Shape& shape, ChannelFormat format, std::span<const Tensor> sources) override {
    return current().allocate_result(shape, format, sources);
  }
  Tensor allocate_state(const Shape& shape) override { return current().allocate_state(shape); }

 private:
  class Watched;

  Device& current() const { return has_failed_ ? *cpu_ : *device_; }
  /// Throws Unsupported if the devices disagree.
  void verify(const Trial& trial, Executable::Tensors inputs) const;
  void fall_back(const Unsupported& reason);

  const std::shared_ptr<Device> device_, cpu_;
  const bool may_fall_back_, verifies_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace mpsnn
