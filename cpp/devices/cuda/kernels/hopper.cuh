#pragma once

// Hopper's instructions for asynchronous copies and products. Shared memory is named by 32-bit addresses.

struct alignas(64) TensorMap {
  uint64_t opaque[16];

  void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this)); }
};

inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

struct Barrier {
  uint64_t state;

  void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }
  /// Arrives, and keeps the phase open until copies have delivered this much.
  void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  void wait(unsigned parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

/// A ring of buffers that one thread fills by copies, and that some warps drain.
template <int stages>
struct Pipeline {
  Barrier full[stages], empty[stages];

  void initialize(int draining_warps) {
    for (int stage = 0; stage < stages; ++stage) {
      full[stage].initialize(1);
      empty[stage].initialize(draining_warps);
    }
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
  }
  void wait_for_room(unsigned turn) { empty[turn % stages].wait((turn / stages + 1) % 2); }
  void wait_for_data(unsigned turn) { full[turn % stages].wait(turn / stages % 2); }
  void release(unsigned turn) {
    if (threadIdx.x % 32 == 0) empty[turn % stages].arrive();
  }
};

/// Copies a box of a four-dimensional tensor, with zeros for what lies outside it. The innermost coordinate is first.
inline void copy_box(unsigned to, const TensorMap& map, Barrier& barrier, int a, int b, int c, int d) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(shared_address(&barrier)), "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

/// Copies what one tap reads for a run of result pixels, which may cross rows and images.
template <class Rows, class Columns, class Count>
inline void copy_taps(unsigned to, const TensorMap& map, Barrier& barrier, int channel, Count first_pixel, int tap) {
  if constexpr (Rows::whole().is_pointwise() && Columns::whole().is_pointwise()) {
    copy_box(to, map, barrier, channel, first_pixel, 0, 0);
  } else {
    const int column = Columns::position(first_pixel % Columns::result, 0);
    const int row = Rows::position(first_pixel / Columns::result % Rows::result, 0);
    const int image = first_pixel / Columns::result / Rows::result;
    const unsigned short right = tap % Columns::taps * Columns::dilation, down = tap / Columns::taps * Rows::dilation;
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(shared_address(&barrier)), "r"(channel), "r"(column), "r"(row), "r"(image), "h"(right), "h"(down)
        : "memory");
  }
}

/// Describes a matrix whose lines of `line_bytes` a copy has swizzled. Wider lines continue `block_bytes` further on.
template <int line_bytes, int block_bytes = 16>
inline uint64_t matrix_at(unsigned address) {
  constexpr uint64_t swizzle = line_bytes == 128 ? 1 : line_bytes == 64 ? 2 : 3;
  return swizzle << 62 | uint64_t(8 * line_bytes / 16) << 32 | (block_bytes / 16 << 16 | (address & 0x3FFFF) >> 4);
}

inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int unfinished>
inline void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(unfinished) : "memory");
}
/// Keeps the compiler from moving uses of sums across the wait for the products that write them.
template <int count>
inline void pin(float (&sums)[count]) {
  UNROLLED for (int index = 0; index < count; ++index) asm volatile("" : "+f"(sums[index])::"memory");
}

/// A barrier for the first `threads` threads of a block.
inline void synchronize_first(int threads) { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); }
inline void synchronize_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

/// Writes to the same place in the shared memory of another block of the cluster.
inline void send(const float4* place, int block, float4 x) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; st.shared::cluster.v4.f32 [there], {%2, %3, %4, %5}; "
      "}" ::"r"(shared_address(place)),
      "r"(block), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w)
      : "memory");
}

inline void start_copy_of_16_bytes(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
inline void wait_for_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
