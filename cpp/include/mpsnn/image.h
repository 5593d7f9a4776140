#pragma once

#include "mpsnn/tensor.h"

namespace mpsnn {

// The numbers of these four enums are Metal's.

enum class PixelFormat {
  r8_unorm = 10,
  r16_unorm = 20,
  r16_float = 25,
  rg8_unorm = 30,
  r32_float = 55,
  rg16_unorm = 60,
  rg16_float = 65,
  rgba8_unorm = 70,
  rg32_float = 105,
  rgba16_unorm = 110,
  rgba16_float = 115,
  rgba32_float = 125,
};
enum class CpuCacheMode { default_cache = 0, write_combined = 1 };
enum class StorageMode { shared = 0, managed = 1, private_ = 2 };
enum class TextureUsage { unknown = 0, shader_read = 1, shader_write = 2, render_target = 4 };

constexpr TextureUsage operator|(TextureUsage a, TextureUsage b) {
  return static_cast<TextureUsage>(static_cast<int>(a) | static_cast<int>(b));
}

/// MPSImageDescriptor. The last three members describe a Metal texture and change no result.
struct ImageDescriptor {
  ChannelFormat channel_format = ChannelFormat::float32;
  int64_t width = 1;
  int64_t height = 1;
  int64_t feature_channels = 1;
  int64_t number_of_images = 1;
  TextureUsage usage = TextureUsage::shader_read | TextureUsage::shader_write;
  CpuCacheMode cpu_cache_mode = CpuCacheMode::default_cache;
  StorageMode storage_mode = StorageMode::shared;

  /// Describes an NHWC array.
  static ImageDescriptor of(const Shape& shape, ChannelFormat format);

  Shape shape() const { return {number_of_images, height, width, feature_channels}; }
  /// The format of the texture that would hold the image: R, RG, or RGBA from three channels up.
  PixelFormat pixel_format() const;

  bool operator==(const ImageDescriptor&) const = default;
};

/// MPSImage: a batch of images, held as an NHWC tensor.
class Image : public Tensor {
 public:
  /// Allocates an image of zeros, in whole pages.
  explicit Image(const ImageDescriptor& descriptor);
  /// Shares the elements of an NHWC tensor, or of an HWC one as a single image.
  explicit Image(const Tensor& tensor);

  const ImageDescriptor& descriptor() const { return descriptor_; }

 private:
  ImageDescriptor descriptor_;
};

}  // namespace mpsnn
