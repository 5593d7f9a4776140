#pragma once

// What every kernel starts with. NVRTC compiles these files at run time, once the sizes are constants.

using int64_t = long long;
using uint64_t = unsigned long long;
namespace std {
using string_view = const char*;
}

#include "ops/formulas.h"
#include "ops/window.h"

using namespace mpsnn;

#define UNROLLED _Pragma("unroll")
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void run

/// A kernel starts while those before it still run, so it must call this before it touches what they do.
inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Counts this block among `blocks`. The last one sees what all have written, and leaves the count at zero.
inline bool is_last_to_arrive(unsigned* count, unsigned blocks) {
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(count, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

inline float infinity() { return __uint_as_float(0x7F800000); }

/// How the elements of a format are stored.
template <ChannelFormat>
struct Codec {
  using Element = float;
  static float decode(float x) { return x; }
  static float encode(float x) { return x; }
};

template <class Code, int top>
struct UnormCodec {
  using Element = Code;
  static float decode(Code code) { return code / float(top); }
  static Code encode(float x) { return __float2int_rn(__saturatef(x) * top); }
};
template <>
struct Codec<ChannelFormat::unorm8> : UnormCodec<unsigned char, 255> {};
template <>
struct Codec<ChannelFormat::unorm16> : UnormCodec<unsigned short, 65535> {};

template <>
struct Codec<ChannelFormat::float16> {
  using Element = unsigned short;
  static float decode(Element bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  static unsigned encode_pair(float low, float high) {
    unsigned bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
  }
  static Element encode(float x) { return encode_pair(x, 0); }
};

template <>
struct Codec<ChannelFormat::bfloat16> {
  using Element = unsigned short;
  static float decode(Element bits) { return __uint_as_float(unsigned(bits) << 16); }
  static unsigned encode_pair(float low, float high) {
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
  }
  static Element encode(float x) { return encode_pair(x, 0); }
};

/// The `Math` of formulas.h.
struct GpuMath {
  using Number = float;

  static float select(bool condition, float x, float y) { return condition ? x : y; }
  static float fma(float x, float y, float z) { return fmaf(x, y, z); }
  static float abs(float x) { return fabsf(x); }
  static float exp(float x) { return expf(x); }
  static float expm1(float x) { return expm1f(x); }
  static float log(float x) { return logf(x); }
  static float log1p(float x) { return log1pf(x); }
  static float pow(float x, float exponent) { return exponent == 2 ? x * x : powf(x, exponent); }
  static float sqrt(float x) { return sqrtf(x); }
  static float tanh(float x) { return tanhf(x); }
  static float erf(float x) { return erff(x); }
  static float floor(float x) { return floorf(x); }

  template <ChannelFormat format>
  static float rounded(float x) {
    return Codec<format>::decode(Codec<format>::encode(x));
  }
  static float round_to(ChannelFormat format, float x) {
    switch (format) {
      case ChannelFormat::unorm8: return rounded<ChannelFormat::unorm8>(x);
      case ChannelFormat::unorm16: return rounded<ChannelFormat::unorm16>(x);
      case ChannelFormat::float16: return rounded<ChannelFormat::float16>(x);
      case ChannelFormat::bfloat16: return rounded<ChannelFormat::bfloat16>(x);
      default: return x;
    }
  }
};

template <Function function>
struct Scalar {
  float a, b, c;
  __forceinline__ float operator()(float x, float y = 0, float z = 0) const {
    return evaluate<function, GpuMath>({function, a, b, c}, x, y, z);
  }
};

template <int width>
struct Floats {
  float lanes[width];

  static Floats filled(float x) {
    Floats all;
    UNROLLED for (int lane = 0; lane < width; ++lane) all[lane] = x;
    return all;
  }
  float& operator[](int lane) { return lanes[lane]; }
  float operator[](int lane) const { return lanes[lane]; }
};

template <class Word, int count>
struct alignas(sizeof(Word) * count < 16 ? sizeof(Word) * count : 16) Words {
  Word at[count];
};

/// Neighbouring elements as they lie in memory, which move in as few instructions as can be.
template <ChannelFormat format, int width,
          bool is_paired = (width > 1 && (format == ChannelFormat::float16 || format == ChannelFormat::bfloat16))>
struct Packed {
  Words<typename Codec<format>::Element, width> words;

  float operator[](int lane) const { return Codec<format>::decode(words.at[lane]); }
  void set(const Floats<width>& x) {
    UNROLLED for (int lane = 0; lane < width; ++lane) words.at[lane] = Codec<format>::encode(x[lane]);
  }
};

template <ChannelFormat format, int width>
struct Packed<format, width, true> {
  Words<unsigned, width / 2> words;

  float operator[](int lane) const {
    const unsigned pair = words.at[lane / 2];
    if (format == ChannelFormat::bfloat16) return __uint_as_float(lane % 2 ? pair & 0xFFFF0000 : pair << 16);
    return Codec<format>::decode(lane % 2 ? pair >> 16 : pair);
  }
  void set(const Floats<width>& x) {
    UNROLLED for (int pair = 0; pair < width / 2; ++pair) {
      words.at[pair] = Codec<format>::encode_pair(x[2 * pair], x[2 * pair + 1]);
    }
  }
};

/// An array in global memory, as a kernel's argument. See Array in schedule.h for indirect addresses.
template <ChannelFormat format_, class Index, int64_t pitch_>
struct Image {
  static constexpr ChannelFormat format = format_;
  static constexpr Index pitch = pitch_;
  using Element = typename Codec<format>::Element;
  template <int width>
  using Vector = Packed<format, width>;

  uint64_t address;

  Image resolved() const { return {address >> 63 ? *reinterpret_cast<const uint64_t*>(address << 1 >> 1) : address}; }
  Element* data() const { return static_cast<Element*>(__cvta_global_to_generic(address)); }

  template <int width>
  Vector<width> load(Index offset) const {
    return *reinterpret_cast<const Vector<width>*>(data() + offset);
  }
  template <int width>
  Vector<width> load(Index pixel, Index channel) const {
    return load<width>(pixel * pitch + channel);
  }
  float operator[](Index offset) const { return load<1>(offset)[0]; }

  template <int width>
  void store(Index offset, const Floats<width>& x) const {
    Vector<width> packed;
    packed.set(x);
    *reinterpret_cast<Vector<width>*>(data() + offset) = packed;
  }
  template <int width>
  void store(Index pixel, Index channel, const Floats<width>& x) const {
    store(pixel * pitch + channel, x);
  }
};

/// A WindowAxis as constants of the type that the GPU computes fastest in.
template <WindowAxis axis>
struct Axis {
  static constexpr int source = axis.source, result = axis.result, taps = axis.taps, stride = axis.stride,
                       dilation = axis.dilation, before = axis.before;

  static constexpr WindowAxis whole() { return axis; }
  static constexpr int position(int index, int tap) { return index * stride - before + tap * dilation; }
  static constexpr bool is_inside(int pixel) { return unsigned(pixel) < unsigned(source); }
  /// The result whose tap `tap` reads `pixel`, or -1.
  static constexpr int reader(int pixel, int tap) {
    const int distance = pixel + before - tap * dilation;
    return distance >= 0 && distance % stride == 0 && distance / stride < result ? distance / stride : -1;
  }
  /// The pixel that a tap of a convolution reads for result `index`, or -1.
  template <bool transposed>
  static constexpr int read(int index, int tap) {
    return transposed ? reader(index, tap) : is_inside(position(index, tap)) ? position(index, tap) : -1;
  }
};

/// The part of an image that this thread computes, when threads cover it in row-major order.
template <class Count, int64_t height, int64_t width, int64_t vectors>
struct Place {
  Count index = Count(blockIdx.x) * blockDim.x + threadIdx.x;
  Count pixel = index / Count(vectors), image = pixel / Count(height * width);
  int vector = index % Count(vectors), column = pixel % Count(width), row = pixel / Count(width) % Count(height);
};
