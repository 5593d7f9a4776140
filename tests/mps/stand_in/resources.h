// The classes behind Metal's protocols.
#pragma once

#import <Metal/Metal.h>

#include <functional>
#include <vector>

#include "kernel_call.h"
#include "mpsnn/tensor.h"
#include "stand_in.h"

namespace stand_in {

/// Texels in the order [slice][y][x][lane]. A read fills missing lanes from (0, 0, 0, 1), as Metal's does.
struct Texels final : KernelTexture {
  unsigned width, height, slices, lanes;
  mpsnn::ChannelFormat format;
  /// A buffer's memory, in `format`, if the texture lies over one. Otherwise `own` holds rounded floats.
  std::byte* linear = nullptr;
  bool is_writable = true;
  std::vector<float> own;

  bool has_slices() const override { return slices > 1; }
  void read(unsigned x, unsigned y, unsigned slice, float* texel) const override;
  void write(unsigned x, unsigned y, unsigned slice, const float* texel) override;

 private:
  size_t place(unsigned x, unsigned y, unsigned slice) const;
};

}  // namespace stand_in

@interface StandInBuffer : NSObject <MTLBuffer>
/// Without `memory`, it has its own, filled with NaN and checked for overruns.
- (instancetype)initWithMemory:(void*)memory length:(size_t)length;
@end

@interface StandInTexture : NSObject <MTLTexture> {
 @public
  stand_in::Texels texels;
  StandInBuffer* buffer;
}
@end

@interface StandInCommandBuffer : NSObject <MTLCommandBuffer> {
 @public
  /// Runs on another thread after the commit, and is released there.
  std::vector<std::function<void()>> work;
  /// Run at the commit.
  std::vector<std::function<void()>> checks;
  bool is_encoding;
}
/// Aborts if an encoder is open, or if the buffer has been committed.
- (void)requireReady;
@end
