// Makes another library's array dense, and gives it a format that the other kernels read.

template <ChannelFormat format>
struct Stored {
  Packed<format, 1> bits;
  operator float() const { return bits[0]; }
};
using float16 = Stored<ChannelFormat::float16>;
using bfloat16 = Stored<ChannelFormat::bfloat16>;

struct Arguments {
  const ELEMENT* source;
  Codec<format>::Element* result;
  int64_t count, sizes[max_rank], strides[max_rank];
};

KERNEL(256)(const Arguments arguments) {
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  wait_for_earlier_kernels();
  if (index >= arguments.count) return;
  int64_t offset = 0, rest = index;
  UNROLLED for (int axis = rank - 1; axis >= 0; --axis) {
    offset += rest % arguments.sizes[axis] * arguments.strides[axis];
    rest /= arguments.sizes[axis];
  }
  const float x = arguments.source[offset];
  constexpr bool takes_codes = format == ChannelFormat::unorm8 || format == ChannelFormat::unorm16;
  arguments.result[index] = takes_codes ? x : Codec<format>::encode(x);
}
