#include "scheduler/views/views.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/goodput.h"
#include "scheduler/core/reboots.h"
#include "scheduler/views/file_views.h"

namespace muster::scheduler {
namespace {

void SetState(const core::Node& node, const core::State& state, pb::Node& view) {
  std::vector<std::string> reasons;
  if (node.record.down()) {
    view.set_state(pb::NodeState::DOWN);
    reasons.push_back(core::IsGoingDown(node.record)
                          ? "rebooting"
                          : "silent for over " + FormatDuration(state.settings.node_timeout));
  } else if (!node.connected || node.silence_extended) {
    view.set_state(pb::NodeState::UNREACHABLE);
    reasons.emplace_back(node.silence_extended ? "silent, like most nodes" : "its agent is not connected");
  } else if (node.record.drained() || !node.trouble.empty()) {
    view.set_state(node.jobs.empty() && node.record.leftovers().empty() && !node.has_only_copies
                       ? pb::NodeState::DRAINED
                       : pb::NodeState::DRAINING);
    if (!node.trouble.empty()) reasons.push_back(node.trouble);
    if (node.has_only_copies) reasons.emplace_back("it has the only copy of a save");
  } else {
    view.set_state(pb::NodeState::READY);
  }
  if (node.record.drained()) {
    reasons.push_back(node.record.drain_reason().empty() ? "drained" : node.record.drain_reason());
  }
  view.set_reason(Join(reasons, "; "));
}

pb::ArrayProgress ProgressOf(const pb::JobRecord& array) {
  namespace element = jobspec::element;
  const std::vector<uint32_t> indices = jobspec::ParseArray(array.spec().array())->indices;
  std::map<char, std::vector<uint32_t>> by_state;
  for (size_t at = 0; at < indices.size(); ++at) by_state[array.elements()[at]].push_back(indices[at]);
  const auto count = [&](auto... bytes) { return static_cast<uint32_t>((by_state[bytes].size() + ...)); };
  pb::ArrayProgress progress;
  progress.set_size(static_cast<uint32_t>(indices.size()));
  progress.set_waiting(count(element::kUnstarted, element::kWaiting, element::kHeld));
  progress.set_running(count(element::kActive));
  progress.set_succeeded(count(element::kSucceeded));
  progress.set_failed(count(element::kFailed));
  progress.set_cancelled(count(element::kCancelled, element::kSkipped));
  progress.set_unstarted(jobspec::FormatIndices(by_state[element::kUnstarted]));
  progress.set_skipped(jobspec::FormatIndices(by_state[element::kSkipped]));
  return progress;
}

// Leaves out the job that holds the GPU.
pb::Node::Device ViewOf(const pb::Gpu& gpu, const core::Node& node) {
  pb::Node::Device device;
  device.set_node(node.record.name());
  device.set_index(gpu.index());
  device.set_uuid(gpu.uuid());
  device.set_model(gpu.model());
  device.set_simulated(gpu.simulated());
  device.set_memory_mib(gpu.memory_mib());
  device.set_slice(gpu.slice());
  device.set_sharable(gpu.sharable());
  if (!gpu.simulated()) {
    const pb::Inventory& inventory = node.record.inventory();
    device.set_driver(inventory.driver());
    device.set_vendor(inventory.gpu_vendor().empty() ? "nvidia" : inventory.gpu_vendor());
  }
  if (gpu.has_numa_node()) device.set_numa_node(gpu.numa_node());
  *device.mutable_distances() = gpu.distances();
  device.set_state(pb::Node::Device::FREE);
  if (node.connected && node.readings.contains(gpu.uuid())) {
    *device.mutable_reading() = node.readings.at(gpu.uuid());
  }
  if (!device.reading().busy().empty()) {
    device.set_state(pb::Node::Device::FOREIGN);
    device.set_reason(device.reading().busy());
    if (!device.reading().strangers().empty()) device.set_user(device.reading().strangers(0).user());
  }
  if (!device.reading().unready().empty()) {
    device.set_state(pb::Node::Device::NOT_READY);
    device.set_reason(device.reading().unready());
  }
  const auto record = node.record.gpus().find(gpu.uuid());
  if (record != node.record.gpus().end() && !record->second.outage().empty()) {
    device.set_state(record->second.faulty() ? pb::Node::Device::FAULTY : pb::Node::Device::DRAINED);
    device.set_reason(record->second.outage());
  }
  return device;
}

}  // namespace

pb::Job ViewOf(pb::JobRecord record) {
  pb::Job job;
  job.set_id(core::LabelOf(record));
  job.set_number(record.id());
  job.set_step_count(record.attempt().step_count());
  if (core::IsArray(record)) *job.mutable_array() = ProgressOf(record);
  if (record.array() != 0) {
    job.set_array_id(std::to_string(record.array()));
    job.set_array_index(record.array_index());
  }
  job.set_name(record.spec().name());
  job.set_user(record.user());
  job.set_state(record.state());
  job.set_reason(record.reason());
  job.set_message(record.message());
  if (record.has_exit_code()) job.set_exit_code(record.exit_code());
  job.set_attempt(record.attempt().number());
  *job.mutable_submitted_at() = record.submitted_at();
  if (record.has_started_at()) *job.mutable_started_at() = record.started_at();
  if (record.has_ended_at()) *job.mutable_ended_at() = record.ended_at();
  if (record.has_failure()) *job.mutable_failure() = record.failure();
  DescribeFiles(record, job);
  *job.mutable_findings() = record.attempt().findings();
  if (record.has_attempt()) *job.mutable_goodput() = core::GoodputOf(record, WallMicros());
  job.set_last_event(record.last_event());
  for (const pb::Placement& spare : record.spares().placements()) job.add_spares()->set_node(spare.node());
  job.mutable_spec()->Swap(record.mutable_spec());
  job.mutable_replicas()->Swap(record.mutable_attempt()->mutable_replicas());
  return job;
}

void WriteLine(const pb::JobRecord& record, pb::JobLine& line) {
  line.set_id(core::LabelOf(record));
  line.set_name(record.spec().name());
  line.set_user(record.user());
  line.set_state(record.state());
  line.set_reason(record.reason());
  if (record.has_started_at()) *line.mutable_started_at() = record.started_at();
  if (record.has_ended_at()) *line.mutable_ended_at() = record.ended_at();
  line.set_replicas(jobspec::CountReplicas(record.spec()));
  line.set_gpus(jobspec::InGpus(jobspec::TotalMilligpus(record.spec())));
  if (core::IsArray(record)) *line.mutable_array() = ProgressOf(record);
}

Result<pb::Job> CurrentView(const store::Store& store, uint64_t id) {
  auto record = store.Job(id);
  if (record.ok()) return ViewOf(std::move(*record));
  if (record.error().code != ErrorCode::kNotFound) return record.error();
  pb::Job gone;
  gone.set_id(std::to_string(id));
  return gone;
}

void AddLiveUsage(const core::State& state, const std::string& attempt_uid, pb::Job& job) {
  for (pb::Spare& spare : *job.mutable_spares()) {
    const auto node = state.nodes.find(spare.node());
    if (node == state.nodes.end() || !node->second.spares.contains(job.number())) continue;
    const std::optional<std::string>& outcome = node->second.spares.at(job.number()).outcome;
    spare.set_prepared(outcome == "" && node->second.connected);
    spare.set_error(outcome.value_or(""));
    for (const uint64_t id : core::BorrowersOf(state, job.number(), spare.node()))
      spare.add_borrowers(core::LabelOf(state.jobs.at(id)));
  }
  for (int position = 0; position < job.replicas_size(); ++position) {
    pb::Replica& replica = *job.mutable_replicas(position);
    const auto node = state.nodes.find(replica.node());
    if (replica.state() != pb::Replica::RUNNING || node == state.nodes.end()) continue;
    const auto usage = node->second.usage.find({attempt_uid, position});
    if (usage != node->second.usage.end()) *replica.mutable_usage() = usage->second.usage;
  }
}

pb::Node ViewOf(const core::Node& node, const core::State& state) {
  const pb::Inventory& inventory = node.record.inventory();
  const policy::Host& host = state.supply.hosts.at(node.record.name());
  pb::Node view;
  view.set_name(node.record.name());
  SetState(node, state, view);
  view.set_address(inventory.address());
  view.set_host(core::HostOf(node));
  view.set_interface(inventory.interface());
  view.set_version(node.record.version());
  view.set_cpus(inventory.cpus());
  view.set_cpus_allocated(static_cast<uint32_t>(host.cpus - host.free_cpus));
  view.set_memory_mib(inventory.memory_mib());
  view.set_memory_allocated_mib(host.memory_mib - host.free_memory_mib);
  *view.mutable_leftovers() = node.record.leftovers();
  // Everyone sees this, and a fence names its user's directories.
  for (pb::Leftover& leftover : *view.mutable_leftovers()) leftover.clear_fence();
  view.mutable_labels()->insert(host.labels.begin(), host.labels.end());
  view.set_shards_per_gpu(state.settings.rules.shards_per_gpu);
  *view.mutable_faults() = node.record.faults();
  view.set_suspect(host.suspect);
  if (node.record.has_reboot()) (*view.mutable_reboot() = node.record.reboot()).clear_command();
  *view.mutable_limits() = inventory.limits();
  *view.mutable_warnings() = inventory.warnings();
  view.set_confined(std::ranges::count(inventory.limits(), "memory") != 0);
  std::map<std::string, std::pair<pb::Node::Device::State, uint64_t>> holders;
  // By UUID: the jobs that have a part of the GPU, and their thousandths.
  std::map<std::string, std::map<uint64_t, int64_t>> tenants;
  for (const pb::Leftover& leftover : view.leftovers()) {
    for (const std::string& uuid : leftover.placement().gpus()) {
      holders[uuid] = {pb::Node::Device::HELD, leftover.id().job()};
    }
  }
  for (const uint64_t job : node.jobs) {
    view.add_jobs(core::LabelOf(state.jobs.at(job)));
    for (const pb::Placement& placement : state.jobs.at(job).allocation().placements()) {
      if (placement.node() != view.name()) continue;
      for (const std::string& uuid : placement.gpus()) {
        holders.try_emplace(uuid, pb::Node::Device::ALLOCATED, job);
        if (placement.gpu_share() > 0) tenants[uuid][job] += jobspec::PartOfEachGpu(placement);
      }
    }
  }
  for (const auto& [job, standing] : node.spares) {
    if (!node.jobs.contains(job)) view.add_jobs(core::LabelOf(state.jobs.at(job)));
    for (const pb::Placement& spare : state.jobs.at(job).spares().placements()) {
      if (spare.node() != view.name()) continue;
      for (const std::string& uuid : spare.gpus())
        holders.try_emplace(uuid, pb::Node::Device::ALLOCATED, job);
    }
  }
  for (const pb::Gpu& gpu : inventory.gpus()) {
    pb::Node::Device& device = *view.add_gpus() = ViewOf(gpu, node);
    const auto holder = holders.find(gpu.uuid());
    if (holder == holders.end()) continue;
    const auto [held_as, job] = holder->second;
    if (device.state() != pb::Node::Device::FAULTY && device.state() != pb::Node::Device::DRAINED)
      device.set_state(held_as);
    for (const auto& [id, part] : tenants[gpu.uuid()]) {
      pb::Node::Device::Tenant& tenant = *device.add_tenants();
      tenant.set_job(core::LabelOf(state.jobs.at(id)));
      tenant.set_user(state.jobs.at(id).user());
      tenant.set_share(jobspec::InGpus(part));
      const auto& used = device.reading().memory_mib_by_job();
      if (used.contains(id)) tenant.set_memory_used_mib(used.at(id));
    }
    device.set_job(state.jobs.contains(job) ? core::LabelOf(state.jobs.at(job)) : std::to_string(job));
    if (state.jobs.contains(job)) device.set_user(state.jobs.at(job).user());
  }
  return view;
}

}  // namespace muster::scheduler
