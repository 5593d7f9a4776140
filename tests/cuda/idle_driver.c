// A driver that reports an H100 and computes nothing, under which NVRTC still compiles every kernel.
// test_compilation.py adds the calls that only have to succeed.

#include <stdlib.h>

// NVRTC starts the driver too, to look for its cache. Only the first caller may find one.
int cuInit(void) {
  static int calls;
  return calls++ == 0 ? 0 : 100;
}

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute) {
  enum { multiprocessors = 16, major = 75 };
  *value = attribute == multiprocessors ? 132 : attribute == major ? 9 : 0;
  return 0;
}

int cuMemAlloc_v2(void** block, size_t bytes) { return posix_memalign(block, 256, bytes); }
int cuMemAllocHost_v2(void** block, size_t bytes) { return posix_memalign(block, 256, bytes); }

int cuEventElapsedTime_v2(float* milliseconds) {
  *milliseconds = 1;
  return 0;
}
