// All ranks of a training, found through torchrun's variables. Errors are thrown, here and in the whole
// library.
#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace parallel {

// Returns once the operation is done or, on a GPU, is ordered before what follows.
using Wait = std::function<void()>;
// Starts to sum a contiguous tensor over all ranks, in place.
using Summer = std::function<Wait(at::Tensor)>;

std::string Variable(const char* name);

class Group {
 public:
  // Without RANK it is alone. It uses NCCL if it sees a GPU, and else Gloo.
  explicit Group(std::chrono::milliseconds timeout);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  // All ranks must make the same of these calls, in the same order, with tensors on `device`.
  Wait StartSum(at::Tensor tensor);
  void Broadcast(at::Tensor tensor, int from);
  // Each rank's row, on the CPU.
  at::Tensor Gather(const at::Tensor& row);
  std::vector<std::string> Gather(const std::string& text);
  // Also waits for the GPU.
  void Barrier();

  // Between two.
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
