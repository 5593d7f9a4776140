// How the stand-in calls a kernel that it has compiled as C++.
#pragma once

struct KernelTexture {
  virtual bool has_slices() const = 0;
  virtual void read(unsigned x, unsigned y, unsigned slice, float* lanes) const = 0;
  virtual void write(unsigned x, unsigned y, unsigned slice, const float* lanes) = 0;

 protected:
  ~KernelTexture() = default;
};

struct KernelCall {
  void* buffers[8];
  KernelTexture* texture;
  unsigned threads;
};
