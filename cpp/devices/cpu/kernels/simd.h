#pragma once

// The vector type of the instruction set that this file is being compiled for. All intrinsics are here.

#include <cstring>
#include <type_traits>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "devices/cpu/kernels.h"

#define MPSNN_INLINE [[gnu::always_inline]] inline
#define MPSNN_LAMBDA __attribute__((always_inline))
/// For loops with a constant count, whose vectors then stay in registers.
#define MPSNN_UNROLL _Pragma("GCC unroll 64")

namespace mpsnn::cpu::MPSNN_ISA {

using Vector = xsimd::batch<float>;
inline constexpr int lanes = Vector::size;

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int registers = 32;
#elif defined(__FMA__)
inline constexpr int registers = 16;
#else
inline constexpr int registers = 15;  // Without fused multiply-add, one holds the product.
#endif

MPSNN_INLINE int64_t smaller(int64_t first, int64_t second) { return first < second ? first : second; }

/// Loads and stores whole vectors.
struct Whole {
  MPSNN_INLINE Vector load(const float* source) const { return Vector::load_unaligned(source); }
  MPSNN_INLINE void store(float* result, Vector value) const { value.store_unaligned(result); }
};

/// Loads and stores the first lanes, from 1 to all, and touches no memory beyond them. The rest load as zero.
struct Part {
#if defined(__AVX512F__)
  MPSNN_INLINE explicit Part(int64_t count) : mask_(static_cast<__mmask16>((1u << count) - 1)) {}
  MPSNN_INLINE Vector load(const float* source) const { return _mm512_maskz_loadu_ps(mask_, source); }
  MPSNN_INLINE void store(float* result, Vector value) const { _mm512_mask_storeu_ps(result, mask_, value); }

 private:
  __mmask16 mask_;
#else
  MPSNN_INLINE explicit Part(int64_t count) : count_(count) {}
  MPSNN_INLINE Vector load(const float* source) const {
    return count_ == lanes ? Whole{}.load(source) : load_some(source, count_);
  }
  MPSNN_INLINE void store(float* result, Vector value) const {
    count_ == lanes ? Whole{}.store(result, value) : store_some(result, value, count_);
  }

 private:
#if defined(__AVX2__)
  MPSNN_INLINE static __m256i mask(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  MPSNN_INLINE static Vector load_some(const float* source, int64_t count) {
    return _mm256_maskload_ps(source, mask(count));
  }
  MPSNN_INLINE static void store_some(float* result, Vector value, int64_t count) {
    _mm256_maskstore_ps(result, mask(count), value);
  }
#else
  [[gnu::noinline]] static Vector load_some(const float* source, int64_t count) {
    return Vector(source[0], count > 1 ? source[1] : 0.0f, count > 2 ? source[2] : 0.0f, 0.0f);
  }
  [[gnu::noinline]] static void store_some(float* result, Vector value, int64_t count) {
    float all[lanes];
    value.store_unaligned(all);
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane < count) result[lane] = all[lane];
    }
  }
#endif
  int64_t count_;
#endif
};

MPSNN_INLINE Vector load(const float* source) { return Whole{}.load(source); }
MPSNN_INLINE void store(float* result, Vector value) { Whole{}.store(result, value); }

/// Calls `body(index, access)` for each vector of a run, with Whole for all but a ragged last one.
template <class Body>
MPSNN_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + lanes <= count; index += lanes) body(index, Whole{});
  if (index < count) body(index, Part(count - index));
}

/// The same with Part throughout, for a body that is too large to compile twice.
template <class Body>
MPSNN_INLINE void for_each_part(int64_t count, const Body& body) {
  for (int64_t index = 0; index < count; index += lanes) body(index, Part(smaller(count - index, lanes)));
}

/// `value` in the first `count` lanes, and `rest` in the others.
MPSNN_INLINE Vector first_lanes(Vector value, int64_t count, Vector rest) {
  static constexpr float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return xsimd::select(load(numbers) < Vector(static_cast<float>(count)), value, rest);
}

// Bounds that leave NaN as it is. Which operand xsimd's min and max give for NaN differs between its versions.
#if defined(__AVX512F__)
MPSNN_INLINE Vector at_least(Vector x, Vector bound) { return _mm512_max_ps(bound, x); }
MPSNN_INLINE Vector at_most(Vector x, Vector bound) { return _mm512_min_ps(bound, x); }
#elif defined(__AVX2__)
MPSNN_INLINE Vector at_least(Vector x, Vector bound) { return _mm256_max_ps(bound, x); }
MPSNN_INLINE Vector at_most(Vector x, Vector bound) { return _mm256_min_ps(bound, x); }
#elif defined(__x86_64__)
MPSNN_INLINE Vector at_least(Vector x, Vector bound) { return _mm_max_ps(bound, x); }
MPSNN_INLINE Vector at_most(Vector x, Vector bound) { return _mm_min_ps(bound, x); }
#else
MPSNN_INLINE Vector at_least(Vector x, Vector bound) { return vmaxq_f32(bound, x); }
MPSNN_INLINE Vector at_most(Vector x, Vector bound) { return vminq_f32(bound, x); }
#endif

/// Interleaves the low or the high halves of two vectors.
template <int Half>
MPSNN_INLINE Vector interleave(Vector first, Vector second) {
#if defined(__AVX512F__)
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  return _mm512_permutex2var_ps(first, _mm512_add_epi32(low, _mm512_set1_epi32(8 * Half)), second);
#else
  return Half == 0 ? xsimd::zip_lo(first, second) : xsimd::zip_hi(first, second);
#endif
}

#if defined(__AVX512F__)
/// Adds to each lane of `sum` the dot product of two pairs of bfloat16. It is assembly, so that the rest of the file
/// can be compiled for CPUs that lack the instruction.
MPSNN_INLINE Vector add_pair_products(Vector first, Vector second, Vector sum) {
  __m512 total = sum;
  asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(static_cast<__m512>(first)), "v"(static_cast<__m512>(second)));
  return total;
}

// These two are assembly so that they stay in order. A compiler that moved them would run out of registers.

/// `(a + b) * (c + d) + sum`
MPSNN_INLINE Vector add_product_of_sums(__m512 a, __m512 b, __m512 c, __m512 d, __m512 sum) {
  __m512 first, second;
  asm volatile("vaddps %3, %4, %1\n vaddps %5, %6, %2\n vfmadd231ps %1, %2, %0"
               : "+v"(sum), "=&v"(first), "=&v"(second)
               : "v"(a), "v"(b), "v"(c), "v"(d));
  return sum;
}
MPSNN_INLINE Vector add_product_in_order(__m512 first, __m512 second, __m512 sum) {
  asm volatile("vfmadd231ps %1, %2, %0" : "+v"(sum) : "v"(first), "v"(second));
  return sum;
}

MPSNN_INLINE void prefetch_to_write(const float* address) { asm volatile("prefetchw (%0)" ::"r"(address)); }

/// Lanes 1 to 16 of two vectors that lie end to end.
MPSNN_INLINE Vector next_lanes(__m512 first, __m512 second) {
  return _mm512_castsi512_ps(_mm512_alignr_epi32(_mm512_castps_si512(second), _mm512_castps_si512(first), 1));
}
/// `chosen` in the lanes whose bits are set, and `rest` in the others.
template <uint16_t Lanes>
MPSNN_INLINE Vector pick_lanes(__m512 chosen, __m512 rest) {
  return _mm512_mask_blend_ps(Lanes, rest, chosen);
}
#endif

MPSNN_INLINE void prefetch_to_l1(const void* address) { __builtin_prefetch(address, 0, 3); }
MPSNN_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

// Each file of kernels enters its own in the table.
void add_band_kernels(Kernels& kernels);
void add_copy_kernels(Kernels& kernels);
void add_crossed_kernels(Kernels& kernels);
void add_depthwise_kernels(Kernels& kernels);
void add_map_kernels(Kernels& kernels);
void add_product_kernels(Kernels& kernels);
void add_reduction_kernels(Kernels& kernels);
void add_resample_kernels(Kernels& kernels);
void add_winograd_kernels(Kernels& kernels);

}  // namespace mpsnn::cpu::MPSNN_ISA
