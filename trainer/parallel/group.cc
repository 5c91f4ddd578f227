#include "parallel/group.h"

#include <ATen/ATen.h>
#include <torch/cuda.h>

#include <charconv>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#ifdef USE_C10D_NCCL
#include <c10/cuda/CUDAFunctions.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

namespace parallel {
namespace {

int Number(const char* name, int otherwise, int min, int max) {
  const std::string text = Variable(name);
  int value = otherwise;
  const bool parses = text.empty() || std::from_chars(text.data(), text.data() + text.size(), value).ptr ==
                                          text.data() + text.size();
  if (parses && value >= min && value <= max) return value;
  throw std::runtime_error(c10::str(name, " is '", text, "', and must be from ", min, " to ", max));
}

}  // namespace

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Group::Group(std::chrono::milliseconds timeout)
    : rank_(Number("RANK", 0, 0, INT32_MAX - 1)),
      size_(Number("WORLD_SIZE", 1, rank_ + 1, INT32_MAX)),
      local_rank_(Number("LOCAL_RANK", 0, 0, INT32_MAX)),
      timeout_(timeout) {
  if (Variable("RANK").empty() && !Variable("PET_NNODES").empty()) {
    throw std::runtime_error("RANK is not set; with several GPUs on a node, submit with --procs gpu");
  }
#ifdef USE_C10D_NCCL
  if (torch::cuda::is_available()) {
    if (std::cmp_greater_equal(local_rank_, torch::cuda::device_count()))
      throw std::runtime_error("there are more processes than GPUs; submit with --procs gpu");
    device_ = at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(local_rank_));
    c10::cuda::set_device(device_.index());
  }
#endif
  // Or it would train on the CPU in silence, and with another backend than the ranks whose GPUs work.
  if (const std::string gpus = Variable("MUSTER_GPU_UUIDS");
      !device_.is_cuda() && !gpus.empty() && !gpus.starts_with("GPU-simulated-")) {
    throw std::runtime_error(
        "No CUDA GPUs are available to the trainer, though the job has some: the node's driver is too old "
        "for "
        "this build's CUDA or does not work, or the build has no CUDA");
  }
  // Even alone a GPU goes through NCCL, so that one GPU can show whether that works.
  if (size_ > 1 || (device_.is_cuda() && !Variable("MASTER_ADDR").empty())) Meet();
}

void Group::Meet() {
  if (Variable("MASTER_ADDR").empty())
    throw std::runtime_error("MASTER_ADDR is not set; start it with `muster run` or torchrun");
  c10d::TCPStoreOptions place;
  place.port = static_cast<uint16_t>(Number("MASTER_PORT", 0, 1, UINT16_MAX));
  place.isServer = rank_ == 0 && Variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
  place.waitWorkers = false;
  place.timeout = timeout_;
  const auto store = c10::make_intrusive<c10d::PrefixStore>(
      "trainer/" + Variable("TORCHELASTIC_RESTART_COUNT"),
      c10::make_intrusive<c10d::TCPStore>(Variable("MASTER_ADDR"), place));
#ifdef USE_C10D_NCCL
  if (device_.is_cuda()) {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = timeout_;
    backend_ = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank_, size_, options);
    return;
  }
#endif
  backend_ = c10::make_intrusive<c10d::ProcessGroupGloo>(
      store, rank_, size_, c10d::ProcessGroupGloo::Options::create_default(timeout_));
}

// After an error, peers may never answer.
Group::~Group() {
  if (backend_ && device_.is_cuda())
    std::uncaught_exceptions() > 0 ? backend_->abort() : backend_->shutdown();
}

Wait Group::StartSum(at::Tensor tensor) {
  if (!backend_) return [] {};
  std::vector tensors = {std::move(tensor)};
  return [work = backend_->allreduce(tensors)] { work->wait(); };
}

void Group::Broadcast(at::Tensor tensor, int from) {
  std::vector tensors = {std::move(tensor)};
  if (backend_) backend_->broadcast(tensors, {.rootRank = from})->wait();
}

at::Tensor Group::Gather(const at::Tensor& row) {
  const at::Tensor rows = at::zeros({size_, row.numel()}, row.options().device(device_));
  rows[rank_].copy_(row);
  StartSum(rows)();
  return rows.cpu();
}

std::vector<std::string> Group::Gather(const std::string& text) {
  constexpr int kLongest = 127;
  const at::Tensor row = at::zeros({kLongest + 1}, at::kChar);
  text.copy(static_cast<char*>(row.data_ptr()), kLongest);
  std::vector<std::string> texts;
  for (const at::Tensor& each : Gather(row).unbind())
    texts.emplace_back(static_cast<const char*>(each.data_ptr()));
  return texts;
}

void Group::Barrier() { Gather(at::zeros({1})); }

void Group::Send(at::Tensor tensor, int to) {
  std::vector tensors = {std::move(tensor)};
  backend_->send(tensors, to, 0)->wait();
}

void Group::Receive(at::Tensor tensor, int from) {
  std::vector tensors = {std::move(tensor)};
  backend_->recv(tensors, from, 0)->wait();
}

}  // namespace parallel
