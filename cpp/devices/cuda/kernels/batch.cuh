// Many flat elementwise steps in one launch. Each block takes a piece of one of them. batch.cpp generates the Kinds.

struct Part {
  /// The operands, then the results.
  Image<ChannelFormat::float32, int64_t, 1> arrays[most_arrays];
  int64_t elements, kind, first_block, blocks;
};

struct Arguments {
  const Part* parts;
  const int* part_of_block;
  /// For each result, the sum of each block.
  float* partials;
  unsigned* arrivals;
};

/// In every thread, the sum over the block.
inline float block_sum(float x) {
  __shared__ float of_warps[threads / 32];
  UNROLLED for (int distance = 16; distance > 0; distance /= 2) x += __shfl_xor_sync(~0u, x, distance);
  __syncthreads();
  of_warps[threadIdx.x / 32] = x;
  __syncthreads();
  float sum = 0;
  UNROLLED for (const float of_warp : of_warps) sum += of_warp;
  return sum;
}

template <class Step>
void run_part(const Arguments& arguments, int part_index) {
  const Part& part = arguments.parts[part_index];
  float* arrays[Step::operands + Step::results];
  UNROLLED for (int which = 0; which < Step::operands + Step::results; ++which) {
    arrays[which] = part.arrays[which].resolved().data();
  }
  float* const* results = arrays + Step::operands;
  const int64_t elements = part.elements, first = (blockIdx.x - part.first_block) * threads * unroll + threadIdx.x;
  wait_for_earlier_kernels();

  float x[unroll][Step::operands], totals[Step::results] = {};
  UNROLLED for (int step = 0; step < unroll; ++step) {
    const int64_t index = min(first + step * threads, elements - 1);
    UNROLLED for (int which = 0; which < Step::operands; ++which) {
      x[step][which] = arrays[which][Step::scalars >> which & 1 ? 0 : index];
    }
  }
  UNROLLED for (int step = 0; step < unroll; ++step) {
    const int64_t index = first + step * threads;
    if (index >= elements) break;
    float y[Step::results];
    Step::compute(x[step], y);
    UNROLLED for (int which = 0; which < Step::results; ++which) {
      Step::sums >> which & 1 ? totals[which] += y[which] : results[which][index] = y[which];
    }
  }
  if (Step::sums == 0) return;

  // The last block to arrive adds the sums of all, in a fixed order, so that runs agree to the bit.
  UNROLLED for (int which = 0; which < Step::results; ++which) {
    if (!(Step::sums >> which & 1)) continue;
    const float sum = block_sum(totals[which]);
    if (threadIdx.x == 0) arguments.partials[which * gridDim.x + blockIdx.x] = sum;
  }
  if (!is_last_to_arrive(arguments.arrivals + part_index, part.blocks)) return;
  UNROLLED for (int which = 0; which < Step::results; ++which) {
    if (!(Step::sums >> which & 1)) continue;
    float sum = 0;
    for (int64_t block = threadIdx.x; block < part.blocks; block += threads) {
      sum += arguments.partials[which * gridDim.x + part.first_block + block];
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) *results[which] = sum;
  }
}

template <int kind = 0>
void dispatch(const Arguments& arguments, int part_index) {
  if (arguments.parts[part_index].kind == kind) return run_part<Kind<kind>>(arguments, part_index);
  if constexpr (kind + 1 < kinds) dispatch<kind + 1>(arguments, part_index);
}

KERNEL(threads)(const Arguments arguments) { dispatch(arguments, arguments.part_of_block[blockIdx.x]); }
