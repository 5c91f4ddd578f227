// Collective operations among all ranks of a training, which find each other through torchrun's environment
// variables. Everything in trainer/parallel reports errors by throwing.
#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace parallel {

// Blocks until an operation is done or, on a GPU, until it is ordered before later work.
using Wait = std::function<void()>;
// Starts to sum a contiguous tensor over all ranks, in place.
using Summer = std::function<Wait(at::Tensor)>;

// The value of an environment variable, or "" if it is not set.
std::string Variable(const char* name);

class Group {
 public:
  // Connects to the other ranks. Without RANK and WORLD_SIZE, the group is this process alone. Uses NCCL if a
  // GPU is visible, and Gloo otherwise.
  explicit Group(std::chrono::milliseconds timeout);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  // StartSum, Broadcast, Gather and Barrier are collective: all ranks must make the same calls in the same
  // order. Tensors for StartSum and Broadcast must be on device().
  Wait StartSum(at::Tensor tensor);
  void Broadcast(at::Tensor tensor, int from);
  // Returns a matrix on the CPU with one row from each rank.
  at::Tensor Gather(const at::Tensor& row);
  // Returns each rank's text, cut to 127 bytes.
  std::vector<std::string> Gather(const std::string& text);
  // Waits for all ranks, and for the GPU.
  void Barrier();

  // Send and Receive involve only two ranks.
  void Send(at::Tensor tensor, int to);
  void Receive(at::Tensor tensor, int from);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int local_rank() const { return local_rank_; }
  [[nodiscard]] at::Device device() const { return device_; }
  [[nodiscard]] std::string backend() const { return backend_ ? backend_->getBackendName() : "nothing"; }
  [[nodiscard]] std::chrono::milliseconds timeout() const { return timeout_; }

 private:
  void Meet();

  int rank_;
  int size_;
  int local_rank_;
  std::chrono::milliseconds timeout_;
  at::Device device_ = at::kCPU;
  c10::intrusive_ptr<c10d::Backend> backend_;
};

}  // namespace parallel
