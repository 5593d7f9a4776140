#include "devices/cuda/libraries.h"

#include <dlfcn.h>

#include "core/text.h"

namespace mpsnn::cuda {
namespace {

Libraries load() {
  Libraries libraries;
  void* library = nullptr;
  const char* need = nullptr;
  const auto found = [&](void* address) {
    if (!address) fail("it needs ", need, ": ", dlerror());
    return address;
  };
  const auto open = [&](const char* file, const char* what) {
    need = what;
    library = found(dlopen(file, RTLD_LAZY));
  };
// cuda.h renames functions to their current versions, so a name is expanded before it is quoted.
#define MPSNN_QUOTE(function) #function
#define MPSNN_LOAD(function) \
  libraries.function = reinterpret_cast<decltype(&function)>(found(dlsym(library, MPSNN_QUOTE(function))));
  open("libcuda.so.1", "an NVIDIA driver for CUDA 13");
  MPSNN_DRIVER_FUNCTIONS(MPSNN_LOAD)
  open("libnvrtc.so.13", "NVRTC 13, from the package nvidia-cuda-nvrtc");
  MPSNN_NVRTC_FUNCTIONS(MPSNN_LOAD)
  // NVRTC opens its second half by name alone, and would not find it in pip's folder.
  int major = 0, minor = 0;
  libraries.nvrtcVersion(&major, &minor);
  open(text("libnvrtc-builtins.so.", major, '.', minor).c_str(), need);
  open("libcublasLt.so.13", "cuBLASLt 13, from the package nvidia-cublas");
  MPSNN_CUBLAS_FUNCTIONS(MPSNN_LOAD)
  open("libcudnn.so.9", "cuDNN 9, from the package nvidia-cudnn-cu13");
  MPSNN_CUDNN_FUNCTIONS(MPSNN_LOAD)
  return libraries;
}

}  // namespace

const Libraries& api() {
  static const Libraries libraries = load();
  return libraries;
}

void check(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory("the GPU is out of memory");
  const char* message = "unknown error";
  api().cuGetErrorString(status, &message);
  throw std::runtime_error(text("CUDA: ", message));
}

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) throw std::runtime_error(text("NVRTC: ", api().nvrtcGetErrorString(status)));
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) check(CUDA_ERROR_OUT_OF_MEMORY);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(text("cuBLASLt: ", api().cublasLtGetStatusString(status)));
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) check(CUDA_ERROR_OUT_OF_MEMORY);
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(text("cuDNN: ", api().cudnnGetErrorString(status)));
}

}  // namespace mpsnn::cuda
