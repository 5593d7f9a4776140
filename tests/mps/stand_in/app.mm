// Objective-C++ that uses mpsnn as an app would, for the tests to call through ctypes.

#include "devices/mps/context.h"
#include "devices/mps/padding.h"
#include "mpsnn/load.h"
#include "mpsnn/metal.h"
#include "resources.h"

using namespace mpsnn;

/// Archives a policy securely, reads it back, and lets it set up a kernel. `numbers` are the height and width of the
/// result, the offset and the kernel offset, then whether edges clamp, both on the way in and on the way out.
extern "C" bool app_round_trip_padding(int64_t* numbers) {
  @autoreleasepool {
    const mps::NodePadding padding{
        {numbers[0], numbers[1]}, {numbers[2], numbers[3]}, {numbers[4], numbers[5]}, EdgeMode(numbers[6]), {}};
    NSData* archive = [NSKeyedArchiver archivedDataWithRootObject:mps::make_policy(padding)
                                            requiringSecureCoding:YES
                                                            error:nil];
    id<MPSNNPadding> policy = [NSKeyedUnarchiver unarchivedObjectOfClass:[MpsnnResolvedPadding class]
                                                                fromData:archive
                                                                   error:nil];
    if (!policy) return false;
    MPSCNNConvolutionTranspose* kernel = [MPSCNNConvolutionTranspose new];
    MPSImageDescriptor* result = [policy destinationImageDescriptorForSourceImages:nil
                                                                      sourceStates:nil
                                                                         forKernel:kernel
                                                               suggestedDescriptor:[MPSImageDescriptor new]];
    const int64_t seen[] = {int64_t(result.height), int64_t(result.width), kernel.offset.y,         kernel.offset.x,
                            kernel.kernelOffsetY,   kernel.kernelOffsetX,  int64_t(kernel.edgeMode)};
    std::ranges::copy(seen, numbers);
    return true;
  }
}

/// Encodes a saved graph over a temporary image of four channels, for a result of the same size, in place.
extern "C" void app_encode(const char* path, float* pixels, unsigned height, unsigned width) {
  @autoreleasepool {
    id<MTLDevice> device = MTLCreateSystemDefaultDevice();
    const MetalEncoder encoder(load(path), device);
    id<MTLCommandBuffer> commands = [[device newCommandQueue] commandBuffer];
    MPSImageDescriptor* descriptor =
        [MPSImageDescriptor imageDescriptorWithChannelFormat:MPSImageFeatureChannelFormatFloat32
                                                       width:width
                                                      height:height
                                             featureChannels:4];
    MPSImage* source = [MPSTemporaryImage temporaryImageWithCommandBuffer:commands imageDescriptor:descriptor];
    const auto texels = [](MPSImage* image) { return &((StandInTexture*)image.texture)->texels; };
    for (unsigned at = 0; at < height * width; ++at) texels(source)->write(at % width, at / width, 0, pixels + 4 * at);
    MPSImage* result = encoder.encode(commands, source);
    [commands commit];
    mps::wait_for(commands);
    for (unsigned at = 0; at < height * width; ++at) texels(result)->read(at % width, at / width, 0, pixels + 4 * at);
  }
}
