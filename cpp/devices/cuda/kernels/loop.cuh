// One pass over a shape, with maps and reductions. loop.cpp generates the Body.
//
// The axes form two groups. A thread stays at one place along the kept axes and walks the looped ones, so that what
// varies only by channel is loaded once. Reductions cover the looped axes, which `splits` blocks share.

constexpr int threads = kept_threads * loop_threads;
constexpr int total_width = vector_is_kept ? width : 1;
constexpr int total_count = reductions > 0 ? reductions : 1;
/// The end of an array that was just written is still in the cache. After this pass its start is, for the next.
constexpr bool backwards = reductions > 0;
using Totals = Floats<total_width>[total_count];

/// Combines the totals of the threads at one kept place into the first of them.
inline void combine_in_block(Totals& totals, int kept_thread, int loop_thread) {
  if constexpr (loop_threads > 1) {
    __shared__ float shared[total_width][threads];
    const auto slot = [&](int along) {
      return vector_is_kept ? along * kept_threads + kept_thread : kept_thread * loop_threads + along;
    };
    UNROLLED for (int which = 0; which < reductions; ++which) {
      UNROLLED for (int count = loop_threads; count > 1; count = (count + 3) / 4) {
        const int remaining = (count + 3) / 4;
        if (loop_thread >= remaining && loop_thread < count) {
          UNROLLED for (int lane = 0; lane < total_width; ++lane) shared[lane][slot(loop_thread)] = totals[which][lane];
        }
        __syncthreads();
        UNROLLED for (int part = 1; part < 4; ++part) {
          const int other = loop_thread + part * remaining;
          if (loop_thread >= remaining || other >= count) continue;
          UNROLLED for (int lane = 0; lane < total_width; ++lane) {
            totals[which][lane] = Body::combine(which, totals[which][lane], shared[lane][slot(other)]);
          }
        }
      }
      __syncthreads();
    }
  }
}

inline void reset(Totals& totals) {
  UNROLLED for (int which = 0; which < reductions; ++which) {
    totals[which] = Floats<total_width>::filled(Body::neutral(which));
  }
}

KERNEL(threads, 2)(const Body arguments) {
  constexpr Count kept_blocks = (kept_count + kept_threads - 1) / kept_threads;
  const int kept_thread = vector_is_kept ? threadIdx.x % kept_threads : threadIdx.x / loop_threads;
  const int loop_thread = vector_is_kept ? threadIdx.x / kept_threads : threadIdx.x % loop_threads;
  const Count block = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const Count kept_block = block % kept_blocks, split = block / kept_blocks;
  const Count kept = kept_block * kept_threads + kept_thread;
  const bool is_active = kept < kept_count;
  const Body body = arguments.resolved();
  wait_for_earlier_kernels();

  Totals totals;
  reset(totals);
  if (is_active) {
    const Body::Fixed fixed = body.load_fixed(kept);
    _Pragma("unroll 1") for (Count round = 0; round < rounds; ++round) {
      const Count share = (backwards ? rounds - 1 - round : round) * splits + split;
      const auto place = [&](int step) { return (share * unroll + step) * loop_threads + loop_thread; };
      Body::Loaded loaded[unroll];
      UNROLLED for (int step = 0; step < unroll; ++step) {
        if (place(step) < loop_count) loaded[step] = body.load(kept, place(step));
      }
      UNROLLED for (int step = 0; step < unroll; ++step) {
        if (place(step) < loop_count) body.compute(fixed, loaded[step], kept, place(step), totals);
      }
    }
  }
  if constexpr (reductions == 0) return;
  combine_in_block(totals, kept_thread, loop_thread);

  if constexpr (splits > 1) {
    // The last block to arrive combines the totals of all, in a fixed order, so that runs agree to the bit.
    const auto partial = [&](Count of_split, int which) {
      return ((of_split * reductions + which) * kept_count + kept) * total_width;
    };
    if (is_active && loop_thread == 0) {
      UNROLLED for (int which = 0; which < reductions; ++which)
          body.partials.store(partial(split, which), totals[which]);
    }
    if (!is_last_to_arrive(reinterpret_cast<unsigned*>(body.arrivals.data()) + kept_block, splits)) return;
    reset(totals);
    _Pragma("unroll 4") for (Count other = loop_thread; is_active && other < splits; other += loop_threads) {
      UNROLLED for (int which = 0; which < reductions; ++which) {
        const auto part = body.partials.load<total_width>(partial(other, which));
        UNROLLED for (int lane = 0; lane < total_width; ++lane) {
          totals[which][lane] = Body::combine(which, totals[which][lane], part[lane]);
        }
      }
    }
    combine_in_block(totals, kept_thread, loop_thread);
  }
  if (is_active && loop_thread == 0) body.finish(kept, totals);
}
