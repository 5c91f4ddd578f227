// A job's GPUs: their types, and parts of one. Sums of GPUs are kept in thousandths, so that they are exact.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "proto/job.pb.h"

namespace muster::jobspec {

inline constexpr int64_t kWholeGpu = 1000;
inline constexpr double kLeastGpuShare = 0.01;
inline constexpr uint32_t kDefaultShardsPerGpu = 8;

// In thousandths: how much of each of its GPUs a role, placement or replica has.
inline int64_t PartOfEachGpu(const auto& holder) {
  return holder.gpu_share() > 0 ? std::llround(holder.gpu_share() * kWholeGpu) : kWholeGpu;
}
// In thousandths: what one replica of the role needs, or what a placement or replica has.
inline int64_t Milligpus(const pb::RoleSpec& role) { return role.gpus() * PartOfEachGpu(role); }
inline int64_t Milligpus(const auto& holder) { return holder.gpus_size() * PartOfEachGpu(holder); }
// In thousandths: what all of the job's replicas need.
int64_t TotalMilligpus(const pb::JobSpec& spec);
inline double InGpus(int64_t milligpus) { return static_cast<double>(milligpus) / kWholeGpu; }

// Parses a whole number of GPUs up to `most`, or a number with decimals, into thousandths. Further decimals
// are dropped, so that three times 0.3333 fit in one GPU.
Result<int64_t> ParseMilligpus(std::string_view text, int64_t most);
// "2" or "0.25".
std::string FormatGpus(double gpus);
// "1 GPU", "2 a100 GPUs" or "0.25 GPUs".
std::string CountGpus(int64_t milligpus, const std::string& type = "");

// Whether a GPU's `model` is of the requested `type`, which must begin at a word of the model: "a100" matches
// "NVIDIA A100-SXM4-80GB", but "a10" does not, and "h200" does not match "NVIDIA GH200". An empty type
// matches every model.
bool MatchesGpuType(std::string_view model, std::string_view type);
// Whether the type is that of a MIG device, such as "mig" or "1g.10gb".
bool NamesMigDevice(std::string_view type);

}  // namespace muster::jobspec
