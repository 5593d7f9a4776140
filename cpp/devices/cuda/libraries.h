#pragma once

// NVIDIA's libraries are loaded on first use, so that mpsnn starts quickly and works on a machine without them.

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

namespace mpsnn::cuda {

// clang-format off
#define MPSNN_DRIVER_FUNCTIONS(X)                                                                                    \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute)                        \
  X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxRecordEvent)                             \
  X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemsetD8Async)                  \
  X(cuStreamCreate) X(cuStreamSynchronize) X(cuStreamWaitEvent)                                                      \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime)                    \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamGetCaptureInfo) X(cuStreamUpdateCaptureDependencies)       \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)                            \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx)             \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col)
#define MPSNN_NVRTC_FUNCTIONS(X)                                                                                     \
  X(nvrtcVersion) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetErrorString)         \
  X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
#define MPSNN_CUDNN_FUNCTIONS(X)                                                                                     \
  X(cudnnCreate) X(cudnnSetStream) X(cudnnGetErrorString) X(cudnnBackendCreateDescriptor)                            \
  X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendFinalize)   \
  X(cudnnBackendExecute) X(cudnnGetVersion)
#define MPSNN_CUBLAS_FUNCTIONS(X)                                                                                    \
  X(cublasLtCreate) X(cublasLtGetStatusString) X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)                         \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute)       \
  X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
// clang-format on

struct Libraries {
#define MPSNN_POINTER(function) decltype(&::function) function;
  MPSNN_DRIVER_FUNCTIONS(MPSNN_POINTER)
  MPSNN_NVRTC_FUNCTIONS(MPSNN_POINTER)
  MPSNN_CUDNN_FUNCTIONS(MPSNN_POINTER)
  MPSNN_CUBLAS_FUNCTIONS(MPSNN_POINTER)
#undef MPSNN_POINTER
};

/// Throws an Error that says what is missing.
const Libraries& api();

// These throw OutOfMemory or std::runtime_error.
void check(CUresult status);
void check(nvrtcResult status);
void check(cudnnStatus_t status);
void check(cublasStatus_t status);

}  // namespace mpsnn::cuda
