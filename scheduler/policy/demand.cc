#include "scheduler/policy/demand.h"

#include <algorithm>

#include "jobspec/model/spec.h"

namespace muster::policy {
namespace {

bool Satisfies(const Host& host, const std::string& constraint) {
  return constraint.empty() || *jobspec::Meets(host.labels, constraint);
}

// A job that asks for none is stopped only by a node that has shrunk under its jobs.
int64_t TimesIn(int64_t free, int64_t each, int64_t most) {
  if (free < each) return 0;
  return free >= each * most ? most : free / each;
}

}  // namespace

bool IsInQueue(const Queue& queue, const std::string& node, const Host& host) {
  return (queue.nodes.empty() || queue.nodes.contains(node)) && Satisfies(host, queue.constraint);
}

int64_t CpusOn(const Host& host, const pb::RoleSpec& role) {
  if (role.cpus() > 0 || host.gpus.empty()) return role.cpus();
  return host.cpus * jobspec::Milligpus(role) / (std::ssize(host.gpus) * jobspec::kWholeGpu);
}

// With no more replicas than nodes in its nodelist, a job keeps to those. With no fewer, it has them all.
Demand::Demand(const pb::JobSpec& spec, const Rules& rules, const FreeMap& free_map)
    : spec_(&spec), access_(spec.roles_size()) {
  const std::set<std::string_view> listed(spec.nodelist().begin(), spec.nodelist().end());
  const std::set<std::string_view> excluded(spec.exclude().begin(), spec.exclude().end());
  const uint64_t replicas = jobspec::CountReplicas(spec);
  const auto queue =
      rules.queues.find(spec.queue().empty() ? std::string(jobspec::kDefaultQueue) : spec.queue());
  if (std::ranges::none_of(spec.roles(),
                           [](const auto& role) { return role.gpus() > 0 || role.exclusive(); }))
    spared_cpus_per_gpu_ = rules.keep_cpus_per_gpu;
  for (size_t at = 0; at < free_map.size(); ++at) {
    const std::string& name = *free_map[at].name;
    const Host& host = *free_map[at].host;
    Refusal of_job = HoldsData(host, spec) ? Refusal::kNone : Refusal::kCache;
    if (excluded.contains(name) || (replicas <= listed.size() && !listed.contains(name)))
      of_job = Refusal::kNodeList;
    if (queue == rules.queues.end() || !IsInQueue(queue->second, name, host)) of_job = Refusal::kQueue;
    if (listed.contains(name)) owed_.push_back(at);
    for (int index = 0; index < spec.roles_size(); ++index) {
      const pb::RoleSpec& role = spec.roles(index);
      const auto matching =
          std::ranges::count_if(host.gpus, [&](const Host::Gpu& gpu) { return Suits(host, gpu, role); });
      Refusal refusal = of_job;
      if (refusal == Refusal::kNone && !Satisfies(host, role.constraint())) refusal = Refusal::kConstraint;
      if (refusal == Refusal::kNone && matching < role.gpus()) refusal = Refusal::kGpuType;
      access_[index].push_back({refusal, std::cmp_equal(matching, host.gpus.size())});
    }
  }
  owed_.resize(replicas >= listed.size() ? listed.size() : 0, free_map.size());
  FindModels(free_map);
}

void Demand::FindModels(const FreeMap& free_map) {
  uint64_t wanted = 0;
  for (const pb::RoleSpec& role : spec_->roles()) wanted += uint64_t{role.replicas()} * role.gpus();
  if (wanted < 2) return;
  std::set<bool> makes;
  for (size_t at = 0; at < free_map.size(); ++at) {
    const Host& host = *free_map[at].host;
    for (int role = 0; role < spec_->roles_size(); ++role) {
      if (spec_->roles(role).gpus() == 0 || access_[role][at].refusal != Refusal::kNone) continue;
      makes.insert(host.is_amd);
      for (const Host::Gpu& gpu : host.gpus) {
        if (std::ranges::find(models_, gpu.model) == models_.end() && Suits(host, gpu, spec_->roles(role)))
          models_.push_back(gpu.model);
      }
    }
  }
  could_mix_makes_ = makes.size() > 1;
  if (models_.size() < 2 && !could_mix_makes_) models_.clear();
}

Demand::Fit Demand::FitIn(int role, size_t at, const NodeFree& node_free) const {
  return fences_.empty() || fences_[at].cause == nullptr ? FitInOpen(role, at, node_free)
                                                         : FitInFenced(role, at, node_free);
}

Demand::Fit Demand::FitInFenced(int role, size_t at, NodeFree node_free) const {
  const Fit without_fence = FitInOpen(role, at, node_free);
  if (access_[role][at].refusal != Refusal::kNone) return without_fence;
  const pb::RoleSpec& needs = spec_->roles(role);
  if (fences_[at].is_closed || needs.exclusive() || needs.all_memory())
    return {.refusal = Refusal::kReserved};
  const Host& host = *node_free.host;
  const GpuSet kept = node_free.gpus & fences_[at].gpus;
  const auto share = [&](int64_t all) {
    return kept.none() ? 0 : all * static_cast<int64_t>(kept.count()) / std::ssize(host.gpus);
  };
  node_free.Take({.cpus = std::min(share(host.cpus), node_free.cpus),
                  .memory_mib = std::min(share(host.memory_mib), node_free.memory_mib),
                  .gpus = kept});
  node_free.Withhold(fences_[at].gpus);
  const Fit fit = FitInOpen(role, at, node_free);
  return fit.replicas == 0 && without_fence.replicas > 0 ? Fit{.refusal = Refusal::kReserved} : fit;
}

Demand::Fit Demand::FitInOpen(int role, size_t at, const NodeFree& node_free) const {
  const Access& access = access_[role][at];
  const pb::RoleSpec& needs = spec_->roles(role);
  if (access.refusal != Refusal::kNone) return {.refusal = access.refusal};
  if (!node_free.open) return {.refusal = Refusal::kClosed};
  if (node_free.exclusive_count > 0 || (needs.exclusive() && node_free.placement_count > 0))
    return {.refusal = Refusal::kExclusive};
  const int64_t most = needs.spread() ? 1 : std::max(needs.replicas(), 1U);
  const int64_t by_gpus = FitInGpus(role, at, node_free, most);
  if (by_gpus == 0) return {.refusal = Refusal::kGpus};
  const int64_t by_cpus = TimesIn(node_free.cpus - spared_cpus_per_gpu_ * node_free.gpu_count,
                                  CpusOn(*node_free.host, needs), most);
  if (by_cpus == 0) return {.refusal = Refusal::kCpus};
  const int64_t by_memory = TimesIn(node_free.memory_mib, static_cast<int64_t>(needs.memory_mib()), most);
  if (by_memory == 0 || (needs.all_memory() && node_free.memory_mib != node_free.host->memory_mib))
    return {.refusal = Refusal::kMemory};
  return {.replicas = std::min({by_gpus, by_cpus, by_memory})};
}

int64_t Demand::FitInGpus(int role, size_t at, const NodeFree& node_free, int64_t most) const {
  const pb::RoleSpec& needs = spec_->roles(role);
  if (needs.gpu_share() == 0) {
    return TimesIn(access_[role][at].all_gpus_match
                       ? node_free.gpu_count
                       : static_cast<int64_t>(GpusIn(role, at, node_free).count()),
                   needs.gpus(), most);
  }
  const GpuSet gpus = GpusIn(role, at, node_free);
  int64_t fit = 0;
  for (size_t gpu = 0; gpu < node_free.host->gpus.size(); ++gpu)
    fit += gpus[gpu] ? node_free.FreePart(gpu) / jobspec::PartOfEachGpu(needs) : 0;
  return std::min(fit, most);
}

GpuSet Demand::GpusIn(int role, size_t at, const NodeFree& node_free) const {
  const pb::RoleSpec& needs = spec_->roles(role);
  GpuSet gpus = node_free.gpus;
  for (const auto& [gpu, part] : node_free.shared) gpus[gpu] = part >= jobspec::PartOfEachGpu(needs);
  if (!fences_.empty()) gpus &= ~fences_[at].gpus;
  if (access_[role][at].all_gpus_match) return gpus;
  const Host& host = *node_free.host;
  for (size_t gpu = 0; gpu < host.gpus.size(); ++gpu)
    gpus[gpu] = gpus[gpu] && Suits(host, host.gpus[gpu], needs);
  return gpus;
}

bool Demand::MayUse(size_t at, const NodeFree& node_free) const {
  for (int role = 0; role < spec_->roles_size(); ++role) {
    if (FitIn(role, at, node_free).replicas > 0) return true;
  }
  return false;
}

Tally::Tally(const Demand& demand, FreeMap free_map)
    : demand_(demand), free_map_(std::move(free_map)), fitting_(demand.spec().roles_size()) {
  for (size_t at = 0; at < free_map_.size(); ++at) Recount(at, +1);
}

int64_t Tally::missing() const {
  int64_t missing = 0;
  for (int role = 0; role < demand_.spec().roles_size(); ++role)
    missing += std::max<int64_t>(demand_.spec().roles(role).replicas() - fitting_[role], 0);
  return missing;
}

void Tally::Adjust(const NodeAllocations& node_allocations, void (NodeFree::*change)(const NodeAllocation&)) {
  for (const NodeAllocation& node_allocation : node_allocations) {
    Recount(node_allocation.node, -1);
    (free_map_[node_allocation.node].*change)(node_allocation);
    Recount(node_allocation.node, +1);
  }
}

void Tally::Recount(size_t at, int sign) {
  for (int role = 0; role < demand_.spec().roles_size(); ++role)
    fitting_[role] += sign * demand_.FitIn(role, at, free_map_[at]).replicas;
}

}  // namespace muster::policy
