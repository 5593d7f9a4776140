#include "devices/mps/images.h"

#include "devices/mps/kernel_arguments.h"

namespace mpsnn::mps {

MPSImageBatch* allocate_images(const Context& context, const Batch& batch) {
  MPSImageDescriptor* descriptor = [MPSImageDescriptor imageDescriptorWithChannelFormat:channel_format(batch)
                                                                                  width:batch.shape[2]
                                                                                 height:batch.shape[1]
                                                                        featureChannels:batch.shape[3]];
  descriptor.storageMode = MTLStorageModePrivate;
  NSMutableArray<MPSImage*>* images = [NSMutableArray new];
  for (int64_t index = 0; index < batch.shape[0]; ++index) {
    [images addObject:[[MPSImage alloc] initWithDevice:context.device imageDescriptor:descriptor]];
  }
  return images;
}

MPSImageBatch* images_over(const Context& context, id<MTLBuffer> buffer, const Batch& batch, Direction direction) {
  // Such a texture is one slice with no unused lane, and only Apple's GPUs have them in shared memory.
  const Shape& shape = batch.shape;
  if (shape[3] == 3 || shape[3] > 4 || ![context.device supportsFamily:MTLGPUFamilyApple1]) return nil;
  const auto format = static_cast<MTLPixelFormat>(ImageDescriptor::of(shape, batch.format).pixel_format());
  const size_t row_bytes = shape[2] * shape[3] * element_size(batch.format);
  if (row_bytes % [context.device minimumLinearTextureAlignmentForPixelFormat:format] != 0) return nil;

  MTLTextureDescriptor* descriptor = [MTLTextureDescriptor texture2DDescriptorWithPixelFormat:format
                                                                                        width:shape[2]
                                                                                       height:shape[1]
                                                                                    mipmapped:NO];
  descriptor.storageMode = MTLStorageModeShared;
  if (direction == Direction::unpack) descriptor.usage = MTLTextureUsageShaderRead | MTLTextureUsageShaderWrite;
  NSMutableArray<MPSImage*>* images = [NSMutableArray new];
  for (int64_t index = 0; index < shape[0]; ++index) {
    id<MTLTexture> texture = [buffer newTextureWithDescriptor:descriptor
                                                       offset:index * shape[1] * row_bytes
                                                  bytesPerRow:row_bytes];
    if (!texture) return nil;
    [images addObject:[[MPSImage alloc] initWithTexture:texture featureChannels:shape[3]]];
  }
  return images;
}

void move_images(KernelPass& pass, Direction direction, id<MTLBuffer> buffer, ChannelFormat format,
                 MPSImageBatch* images) {
  MPSImage* first = images[0];
  ImageArguments arguments{int(first.height), int(first.width), int(first.featureChannels), 0,
                           static_cast<int>(format)};
  const int64_t pixels = arguments.height * arguments.width;
  const id<MTLBuffer> buffers[] = {buffer};
  for (MPSImage* image in images) {
    id<MTLTexture> texture = image.texture;
    const std::string kernel = std::string(direction == Direction::pack ? "pack" : "unpack") +
                               (texture.textureType == MTLTextureType2DArray ? "_slices" : "_texture");
    pass.launch(kernel, std::as_bytes(std::span(&arguments, 1)), buffers, pixels * ceil_divide(arguments.channels, 4),
                texture);
    arguments.offset += pixels * arguments.channels;
  }
}

}  // namespace mpsnn::mps
