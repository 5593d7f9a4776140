#include "devices/cuda/transfers.h"

#include <cstring>
#include <future>
#include <thread>

#include "devices/cuda/schedule.h"

namespace mpsnn::cuda {
namespace {

/// Smaller arrays are copied on the compute stream, since passing between streams would take longer.
constexpr size_t large_bytes = 1 << 20;

/// Calls `action(start, bytes)` for pieces of an array. One thread cannot copy as fast as the bus.
void in_pieces(size_t bytes, const std::function<void(size_t, size_t)>& action) {
  constexpr size_t piece = 2 << 20;
  const size_t threads =
      std::clamp<size_t>(bytes / (2 * piece), 1, std::clamp(std::thread::hardware_concurrency(), 1u, 6u));
  const auto work = [&](size_t thread) {
    const ContextScope scope;
    for (size_t start = thread * piece; start < bytes; start += threads * piece)
      action(start, std::min(piece, bytes - start));
  };
  std::vector<std::future<void>> others;
  for (size_t thread = 1; thread < threads; ++thread) others.push_back(std::async(std::launch::async, work, thread));
  work(0);
  for (auto& other : others) other.get();
}

std::byte* at(const Memory& memory, size_t offset = 0) { return static_cast<std::byte*>(memory.get()) + offset; }

}  // namespace

Tensor to_gpu(const Tensor& tensor) {
  const ContextScope scope;
  const Tensor result = gpu().empty(tensor.shape(), tensor.format());
  const Memory pinned = gpu().pinned.take(tensor.bytes());
  gpu().wait_for_borrowers();
  in_pieces(tensor.bytes(), [&](size_t start, size_t bytes) {
    std::memcpy(at(pinned, start), at(tensor.memory(), start), bytes);
    copy(at(result.memory(), start), at(pinned, start), bytes, gpu().upload);
  });
  Event(gpu().upload).wait();
  return result;
}

std::byte* Transfers::place(const Tensor& tensor, std::vector<Staged>& staged) {
  const bool is_on_gpu = tensor.space() == &gpu();
  if (is_on_gpu && address_of(tensor.data()) % Array::base_alignment == 0) return at(tensor.memory());
  return at(staged
                .emplace_back(tensor, gpu().memory.take(tensor.bytes()),
                              is_on_gpu ? nullptr : gpu().pinned.take(tensor.bytes()))
                .on_gpu);
}

Transfers::Transfers(std::span<const Tensor> given_inputs, std::span<const Tensor> given_outputs) {
  for (const Tensor& input : given_inputs) {
    inputs.push_back(place(input.space() == &gpu() ? input : input.on_host(), staged_inputs_));
  }
  for (const Tensor& output : given_outputs) outputs.push_back(place(output, staged_outputs_));
  gpu().wait_for_borrowers();

  bool uses_upload_stream = false;
  for (const Staged& input : staged_inputs_) {
    if (!input.pinned) continue;
    const bool is_large = input.tensor.bytes() >= large_bytes;
    in_pieces(input.tensor.bytes(), [&](size_t start, size_t bytes) {
      std::memcpy(at(input.pinned, start), at(input.tensor.memory(), start), bytes);
      if (is_large) copy(at(input.on_gpu, start), at(input.pinned, start), bytes, gpu().upload);
    });
    uses_upload_stream |= is_large;
  }
  if (uses_upload_stream) uploaded_.emplace(gpu().upload);
}

Transfers::~Transfers() {
  // The memory goes back to its pools, so a run that failed or was abandoned must end first.
  if (staged_inputs_.empty() && staged_outputs_.empty() && !done_) return;
  const ContextScope scope;
  for (const CUstream stream : {gpu().upload, gpu().compute, gpu().download}) api().cuStreamSynchronize(stream);
}

void Transfers::before_run() {
  if (uploaded_) uploaded_->hold_up(gpu().compute);
  for (const auto& [tensor, on_gpu, pinned] : staged_inputs_) {
    if (pinned && tensor.bytes() >= large_bytes) continue;
    copy(on_gpu.get(), pinned ? pinned.get() : tensor.data(), tensor.bytes(), gpu().compute);
  }
}

void Transfers::after_run() {
  CUstream stream = gpu().compute;
  for (const auto& [tensor, on_gpu, pinned] : staged_outputs_) {
    if (tensor.bytes() >= large_bytes && stream == gpu().compute)
      Event(stream).hold_up(gpu().download), stream = gpu().download;
    copy(pinned ? pinned.get() : tensor.data(), on_gpu.get(), tensor.bytes(), stream);
  }
  done_.emplace(stream);
}

void Transfers::finish() {
  done_->wait();
  for (const Staged& output : staged_outputs_) {
    if (!output.pinned) continue;
    in_pieces(output.tensor.bytes(), [&](size_t start, size_t bytes) {
      std::memcpy(at(output.tensor.memory(), start), at(output.pinned, start), bytes);
    });
  }
  staged_inputs_.clear();
  staged_outputs_.clear();
  done_.reset();
}

}  // namespace mpsnn::cuda
