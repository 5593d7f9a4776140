// The kernels that move arrays in and out of MPSImages, and that do what MPS has no node for.
//
// Arguments take binding indices in the order in which they are declared. Everything here is C++14 too, so that
// the tests can run it. kernel_source() puts the host's headers before this file, and apply() after it.

using namespace mpsnn;
using namespace mpsnn::mps;

/// A Function, with the constants a, b and c.
float apply(int function, float a, float b, float c, float x, float y, float z);

// Metal has no expm1, log1p or erf. In the first two, the rounding error of u cancels (Kahan).

float exp_minus_one(float x) {
  const float u = exp(x);
  return u == 1.0f ? x : fabs(x) > 1.0f ? u - 1.0f : (u - 1.0f) * x / log(u);
}

float log_of_one_plus(float x) {
  const float u = 1.0f + x;
  return u == 1.0f ? x : fabs(x) > 1.0f ? log(u) : log(u) * x / (u - 1.0f);
}

/// Taylor's series near zero, and Abramowitz and Stegun's formula 7.1.26 beyond.
float error_function(float x) {
  const float s = x * x;
  if (s < 0.25f) {
    return 1.1283792f * x * (1.0f - s * (1.0f / 3 - s * (0.1f - s * (1.0f / 42 - s * (1.0f / 216 - s / 1320)))));
  }
  const float t = 1.0f / (1.0f + 0.3275911f * fabs(x));
  const float tail =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  return copysign(1.0f - tail * exp(-s), x);
}

ushort to_bfloat16(float x) {
  const uint bits = as_type<uint>(x);
  return ushort(isnan(x) ? 0x7FC0u : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16);
}
float from_bfloat16(ushort bits) { return as_type<float>(uint(bits) << 16); }
float to_unorm(float x, float top) { return rint(fmin(fmax(x, 0.0f), 1.0f) * top); }

float round_to(int format, float x) {
  switch (format) {
    case format_unorm8: return to_unorm(x, 255.0f) / 255.0f;
    case format_unorm16: return to_unorm(x, 65535.0f) / 65535.0f;
    case format_float16: return float(half(x));
    case format_bfloat16: return from_bfloat16(to_bfloat16(x));
    default: return x;
  }
}

float load(device const uchar* data, int format, int index) {
  switch (format) {
    case format_unorm8: return float(data[index]) / 255.0f;
    case format_unorm16: return float(((device const ushort*)data)[index]) / 65535.0f;
    case format_float16: return float(((device const half*)data)[index]);
    case format_bfloat16: return from_bfloat16(((device const ushort*)data)[index]);
    default: return ((device const float*)data)[index];
  }
}

void store(device uchar* data, int format, int index, float x) {
  switch (format) {
    case format_unorm8: data[index] = uchar(to_unorm(x, 255.0f)); break;
    case format_unorm16: ((device ushort*)data)[index] = ushort(to_unorm(x, 65535.0f)); break;
    case format_float16: ((device half*)data)[index] = half(x); break;
    case format_bfloat16: ((device ushort*)data)[index] = to_bfloat16(x); break;
    default: ((device float*)data)[index] = x;
  }
}

int locate(constant Walk& walk, int index) {
  int place = walk.offset;
  for (int axis = walk.rank - 1; axis > 0; --axis) {
    place += index % walk.sizes[axis] * walk.strides[axis];
    index /= walk.sizes[axis];
  }
  return place + index * walk.strides[0];
}

/// Any scalar function between strided views. With the identity it slices, transposes, pads and joins.
kernel void map_elements(constant MapArguments& on, device uchar* result, device const uchar* x, device const uchar* y,
                         device const uchar* z, uint position [[thread_position_in_grid]]) {
  const int index = int(position);
  store(result, on.result.format, locate(on.result, index),
        apply(on.function, on.a, on.b, on.c, load(x, on.x.format, locate(on.x, index)),
              load(y, on.y.format, locate(on.y, index)), load(z, on.z.format, locate(on.z, index))));
}

kernel void reduce_elements(constant ReduceArguments& on, device uchar* result, device const uchar* source,
                            uint position [[thread_position_in_grid]]) {
  const int base = locate(on.kept, int(position) / on.parts), first = int(position) % on.parts;
  float total = load(source, on.kept.format, base + locate(on.reduced, first));
  for (int index = first + on.parts; index < on.count; index += on.parts) {
    const float x = load(source, on.kept.format, base + locate(on.reduced, index));
    total = apply(on.function, 0.0f, 0.0f, 0.0f, total, x, x);
  }
  store(result, on.result_format, int(position), total);
}

kernel void resample_pixels(constant ResampleArguments& on, device uchar* result, device const uchar* source,
                            device const int* row_starts, device const Tap* row_taps, device const int* column_starts,
                            device const Tap* column_taps, uint position [[thread_position_in_grid]]) {
  const int channel = int(position) % on.channels, pixel = int(position) / on.channels;
  const int x = pixel % on.width, y = pixel / on.width % on.height, image = pixel / on.width / on.height;
  float total = 0.0f;
  for (int row = row_starts[y]; row < row_starts[y + 1]; ++row) {
    const int line = (image * on.source_height + row_taps[row].index) * on.source_width;
    for (int column = column_starts[x]; column < column_starts[x + 1]; ++column) {
      total += row_taps[row].weight * column_taps[column].weight *
               load(source, on.source_format, (line + column_taps[column].index) * on.channels + channel);
    }
  }
  store(result, on.result_format, int(position), total);
}

kernel void draw_uniform(constant RandomArguments& on, device uchar* result, device const float* counter,
                         uint position [[thread_position_in_grid]]) {
  const uint64_t stream = mpsnn::mix(mpsnn::mix(on.seed, uint64_t(uint(counter[0]))), uint64_t(uint(counter[1])));
  store(result, int(on.result_format), int(position), mpsnn::uniform(stream, uint64_t(position)));
}

// One thread moves one texel: four channels of one pixel. An image of up to four channels is a plain texture, and a
// wider one an array of slices.

uint2 pixel_of(constant ImageArguments& on, uint texel) {
  return uint2(texel % uint(on.width), texel / uint(on.width) % uint(on.height));
}
uint slice_of(constant ImageArguments& on, uint texel) { return texel / uint(on.width * on.height); }
int first_lane_of(constant ImageArguments& on, uint texel) {
  return on.offset + int(texel) % (on.width * on.height) * on.channels + 4 * int(slice_of(on, texel));
}
int lanes_of(constant ImageArguments& on, uint texel) { return min(on.channels - 4 * int(slice_of(on, texel)), 4); }

float4 load_texel(constant ImageArguments& on, device const uchar* data, uint texel) {
  float4 lanes = float4(0.0f);
  for (int lane = 0; lane < lanes_of(on, texel); ++lane) {
    lanes[lane] = load(data, on.format, first_lane_of(on, texel) + lane);
  }
  return lanes;
}

void store_texel(constant ImageArguments& on, device uchar* data, uint texel, float4 lanes) {
  for (int lane = 0; lane < lanes_of(on, texel); ++lane) {
    store(data, on.format, first_lane_of(on, texel) + lane, lanes[lane]);
  }
}

kernel void pack_texture(constant ImageArguments& on, device const uchar* data, texture2d<float, access::write> image,
                         uint texel [[thread_position_in_grid]]) {
  image.write(load_texel(on, data, texel), pixel_of(on, texel));
}

kernel void pack_slices(constant ImageArguments& on, device const uchar* data,
                        texture2d_array<float, access::write> image, uint texel [[thread_position_in_grid]]) {
  image.write(load_texel(on, data, texel), pixel_of(on, texel), slice_of(on, texel));
}

kernel void unpack_texture(constant ImageArguments& on, device uchar* data, texture2d<float, access::read> image,
                           uint texel [[thread_position_in_grid]]) {
  store_texel(on, data, texel, image.read(pixel_of(on, texel)));
}

kernel void unpack_slices(constant ImageArguments& on, device uchar* data, texture2d_array<float, access::read> image,
                          uint texel [[thread_position_in_grid]]) {
  store_texel(on, data, texel, image.read(pixel_of(on, texel), slice_of(on, texel)));
}
