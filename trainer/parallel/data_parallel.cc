#include "parallel/data_parallel.h"

#include <torch/utils.h>

namespace parallel {

DataParallel::DataParallel(torch::nn::Module& model, Group& group, Summer summer, int64_t extras,
                           int64_t bucket_bytes)
    : model_(model), group_(group), summer_(std::move(summer)) {
  if (!summer_) summer_ = [&group](at::Tensor tensor) { return group.StartSum(std::move(tensor)); };
  const torch::NoGradGuard no_gradients;
  // Gradients come roughly in the reverse of the order in which the layers were made.
  std::vector<at::Tensor> parameters = model.parameters();
  std::erase_if(parameters, [](const at::Tensor& parameter) { return !parameter.requires_grad(); });
  std::ranges::reverse(parameters);
  int64_t count = 0;
  for (const at::Tensor& parameter : parameters) count += parameter.numel();
  const at::Tensor sizes = group.Gather(at::full({1}, count, at::kLong));
  if (count == 0 || !sizes.eq(count).all().item<bool>())
    throw std::runtime_error("the ranks' models differ in size, or have no weights");

  weights_ = at::empty({count}, at::TensorOptions(group.device()));
  const at::Tensor all = at::zeros({count + extras}, weights_.options());
  gradients_ = all.narrow(0, 0, count);
  extras_ = all.narrow(0, count, extras);
  int64_t offset = 0;
  int64_t bucket_start = 0;
  buckets_.emplace_back();
  for (at::Tensor& parameter : parameters) {
    // The strides stay, and with them a layout such as channels-last.
    const auto place = [&](const at::Tensor& flat) {
      return flat.as_strided(parameter.sizes(), parameter.strides(), offset);
    };
    parameter.set_data(place(weights_).copy_(parameter));
    slots_.push_back({parameter, place(all), buckets_.size() - 1});
    ++buckets_.back().slots;
    offset += parameter.numel();
    buckets_.back().values = all.slice(0, bucket_start, offset == count ? all.numel() : offset);
    if (offset == count || (offset - bucket_start) * all.element_size() < bucket_bytes) continue;
    buckets_.emplace_back();
    bucket_start = offset;
  }
  for (Slot& slot : slots_)
    slot.hook = slot.parameter.register_hook(
        [this, &slot](const at::Tensor& gradient) { OnGradient(slot, gradient); });
  group.Broadcast(weights_, 0);
  BroadcastBuffers(0);
}

DataParallel::~DataParallel() {
  for (const Slot& slot : slots_) slot.parameter.remove_hook(slot.hook);
}

// Buckets leave in their order, which is thus the same on all ranks.
void DataParallel::OnGradient(Slot& slot, const at::Tensor& gradient) {
  const std::scoped_lock lock(mutex_);
  gradient.defined() ? slot.gradient.copy_(gradient) : slot.gradient.zero_();
  slot.is_ready = true;
  ++buckets_[slot.bucket].ready;
  while (waits_.size() < buckets_.size() && buckets_[waits_.size()].ready == buckets_[waits_.size()].slots) {
    waits_.push_back(summer_(buckets_[waits_.size()].values));
  }
}

at::Tensor DataParallel::Backward(const at::Tensor& loss, const at::Tensor& extras) {
  extras_.copy_(extras.detach());
  loss.backward();
  for (Slot& slot : slots_) {
    if (!slot.is_ready) OnGradient(slot, {});
    slot.is_ready = false;
    slot.parameter.mutable_grad().reset();
  }
  for (Bucket& bucket : buckets_) bucket.ready = 0;
  for (const Wait& wait : std::exchange(waits_, {})) wait();
  return extras_;
}

void DataParallel::BroadcastBuffers(int from) {
  for (const at::Tensor& buffer : model_.buffers()) group_.Broadcast(buffer, from);
}

at::Tensor ShardOf(const at::Tensor& batch, const Group& group) {
  const int64_t size = batch.size(0);
  return batch.slice(0, size * group.rank() / group.size(), size * (group.rank() + 1) / group.size());
}

}  // namespace parallel
