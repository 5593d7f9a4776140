#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "core/integers.h"
#include "core/text.h"
#include "mpsnn/tensor.h"

namespace mpsnn {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t huge_page = 2 << 20;

std::string mebibytes(double bytes) { return text(static_cast<int64_t>(bytes / (1 << 20)), " MiB"); }

/// posix_memalign has no fast path, and would be a tenth of a small graph's call.
std::shared_ptr<void> allocate_small(size_t bytes) {
  size_t room = round_up(bytes, cache_line) + cache_line;
  void* start = ::operator new(room);
  const std::shared_ptr<void> owner(start, [](void* block) { ::operator delete(block); });
  return {owner, std::align(cache_line, bytes, start, room)};
}

}  // namespace

void require_memory(double bytes) {
  static const double installed = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (bytes > installed) {
    throw OutOfMemory(text("needs ", mebibytes(bytes), " of memory, but the machine has ", mebibytes(installed)));
  }
}

std::shared_ptr<void> allocate(size_t bytes, Use use) {
  require_memory(static_cast<double>(bytes));
  if (bytes < Tensor::page_size) return allocate_small(bytes);
  const size_t alignment = use == Use::often && bytes >= huge_page ? huge_page : Tensor::page_size;
  const size_t size = round_up(bytes, Tensor::page_size);
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) {
    throw OutOfMemory(text("could not allocate ", mebibytes(static_cast<double>(bytes))));
  }
#ifdef MADV_HUGEPAGE
  // Huge pages save page faults on first use, and TLB misses when weights stream through.
  if (alignment == huge_page) madvise(memory, size, MADV_HUGEPAGE);
#endif
#ifdef MADV_POPULATE_WRITE
  // It is about to be filled, and one call costs less than a fault for each page.
  if (use == Use::seldom && bytes >= huge_page / 16) madvise(memory, size, MADV_POPULATE_WRITE);
#endif
  return {memory, std::free};
}

std::shared_ptr<void> Slabs::take(size_t bytes) {
  bytes = round_up(bytes, cache_line);
  total_ += bytes;
  if (total_ < huge_page / 4) return allocate(bytes);
  if (used_ + bytes > size_) {
    // What is left of a slab is never touched, and so costs at most the rest of one page.
    size_ = round_up(std::max(bytes, std::min(2 * total_, 16 * huge_page)), huge_page);
    slab_ = allocate(size_);
    used_ = 0;
  }
  return {slab_, static_cast<std::byte*>(slab_.get()) + std::exchange(used_, used_ + bytes)};
}

}  // namespace mpsnn
