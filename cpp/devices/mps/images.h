#pragma once

// Between dense NHWC buffers and MPSImages, whose textures hold slices of four channels.

#include "devices/mps/compiled_graph.h"

namespace mpsnn::mps {

/// Images that only the GPU can address.
MPSImageBatch* allocate_images(const Context& context, const Batch& batch);

/// From a buffer to images, or back.
enum class Direction { pack, unpack };

/// Images whose textures are the buffer's own memory, or nil where Metal does not allow that.
MPSImageBatch* images_over(const Context& context, id<MTLBuffer> buffer, const Batch& batch, Direction direction);

/// Copies every image from or to a buffer whose elements have this format.
void move_images(KernelPass& pass, Direction direction, id<MTLBuffer> buffer, ChannelFormat format,
                 MPSImageBatch* images);

}  // namespace mpsnn::mps
