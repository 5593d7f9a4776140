#include "mpsnn/image.h"

#include <cstring>

#include "core/text.h"

namespace mpsnn {
namespace {

Tensor as_batch(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  return shape.rank() == 3 ? tensor.reshaped({1, shape[0], shape[1], shape[2]}) : tensor;
}

}  // namespace

ImageDescriptor ImageDescriptor::of(const Shape& shape, ChannelFormat format) {
  if (shape.rank() != 4) fail("an image has the shape (N, H, W, C), got ", shape);
  return {.channel_format = format,
          .width = shape[2],
          .height = shape[1],
          .feature_channels = shape[3],
          .number_of_images = shape[0]};
}

PixelFormat ImageDescriptor::pixel_format() const {
  using enum PixelFormat;
  const auto by_channels = [&](PixelFormat r, PixelFormat rg, PixelFormat rgba) {
    return feature_channels == 1 ? r : feature_channels == 2 ? rg : rgba;
  };
  switch (channel_format) {
    case ChannelFormat::unorm8: return by_channels(r8_unorm, rg8_unorm, rgba8_unorm);
    case ChannelFormat::unorm16: return by_channels(r16_unorm, rg16_unorm, rgba16_unorm);
    case ChannelFormat::float16: return by_channels(r16_float, rg16_float, rgba16_float);
    case ChannelFormat::float32: return by_channels(r32_float, rg32_float, rgba32_float);
    case ChannelFormat::bfloat16: break;
  }
  fail("Metal has no pixel format for ", name(channel_format));
}

Image::Image(const ImageDescriptor& descriptor)
    : Tensor(empty_pages(descriptor.shape(), descriptor.channel_format)), descriptor_(descriptor) {
  std::memset(data(), 0, bytes());
}

Image::Image(const Tensor& tensor) : Tensor(as_batch(tensor)), descriptor_(ImageDescriptor::of(shape(), format())) {}

}  // namespace mpsnn
