#pragma once

#include <cstddef>
#include <memory>

namespace mpsnn {

/// Memory that runs use often gets huge pages. Weights as they were given are read only to be packed, and a fresh huge
/// page can take a virtual machine a millisecond.
enum class Use { often, seldom };

/// Uninitialized host memory, aligned to a cache line, and to whole pages from one page up.
/// Throws OutOfMemory, at once if the machine does not have that much.
std::shared_ptr<void> allocate(size_t bytes, Use use = Use::often);

/// Throws OutOfMemory if `bytes` is more than the machine has.
void require_memory(double bytes);

/// Allocates blocks that will be freed together. Once they add up to a good part of a huge page, they share huge pages.
class Slabs {
 public:
  std::shared_ptr<void> take(size_t bytes);

 private:
  std::shared_ptr<void> slab_;
  size_t size_ = 0, used_ = 0, total_ = 0;
};

}  // namespace mpsnn
