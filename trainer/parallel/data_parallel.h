// Data-parallel training: keeps a model identical on all ranks. The weights lie in one flat tensor and the
// gradients in another, so an optimizer is a few operations on these two. Gradients are summed in buckets
// while the backward pass still runs.
#pragma once

#include <torch/nn/module.h>

#include <mutex>

#include "parallel/group.h"

namespace parallel {

class DataParallel {
 public:
  // The model must be fp32, be on the group's device, and outlive this object. The model gets rank 0's
  // weights and buffers. `extras` is how many further numbers are summed along with the gradients. With an
  // empty `summer`, the group's all-reduce does the summing.
  DataParallel(torch::nn::Module& model, Group& group, Summer summer, int64_t extras, int64_t bucket_bytes);
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  // Runs the backward pass. Afterwards gradients() is the sum over all ranks, with 0 for an unused weight.
  // Returns the sum of all ranks' `extras`, which is valid until the next call.
  at::Tensor Backward(const at::Tensor& loss, const at::Tensor& extras);
  // Copies the model's buffers, such as batch-norm statistics, from rank `from` to all ranks.
  void BroadcastBuffers(int from);

  [[nodiscard]] const at::Tensor& weights() const { return weights_; }
  [[nodiscard]] const at::Tensor& gradients() const { return gradients_; }

 private:
  struct Slot {
    at::Tensor parameter;
    at::Tensor gradient;
    size_t bucket;
    unsigned hook = 0;
    bool is_ready = false;
  };
  struct Bucket {
    at::Tensor values;
    int slots = 0;
    int ready = 0;
  };

  void OnGradient(Slot& slot, const at::Tensor& gradient);

  torch::nn::Module& model_;
  Group& group_;
  Summer summer_;
  at::Tensor weights_;
  at::Tensor gradients_;
  at::Tensor extras_;
  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  std::mutex mutex_;
  // One entry for each bucket whose sum has been started.
  std::vector<Wait> waits_;
};

// This rank's part of a batch, so that all parts together are the batch, whatever the number of ranks.
at::Tensor ShardOf(const at::Tensor& batch, const Group& group);

}  // namespace parallel
