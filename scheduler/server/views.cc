#include "scheduler/server/views.h"

#include "common/text.h"
#include "scheduler/core/orders.h"

namespace muster::server {
namespace {

void SetState(const core::Node& node, const core::State& state, pb::Node& view) {
  std::vector<std::string> reasons;
  if (node.record.down()) {
    view.set_state(pb::NodeState::DOWN);
    reasons.push_back("silent for over " + FormatDuration(state.settings.node_timeout));
  } else if (!node.connected || node.reprieved) {
    view.set_state(pb::NodeState::UNREACHABLE);
    reasons.emplace_back(node.reprieved ? "silent, like most nodes" : "its agent is not connected");
  } else if (node.record.drained() || !node.trouble.empty()) {
    view.set_state(node.jobs.empty() && node.record.leftovers().empty() ? pb::NodeState::DRAINED
                                                                        : pb::NodeState::DRAINING);
    if (!node.trouble.empty()) reasons.push_back(node.trouble);
  } else {
    view.set_state(pb::NodeState::READY);
  }
  if (node.record.drained()) {
    reasons.push_back(node.record.drain_reason().empty() ? "drained" : node.record.drain_reason());
  }
  view.set_reason(Join(reasons, "; "));
}

}  // namespace

pb::Job ViewOf(pb::JobRecord record) {
  pb::Job job;
  job.set_id(std::to_string(record.id()));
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
  job.set_checkpoint_dir(core::CheckpointDir(record));
  job.set_output_dir(core::OutputDir(record));
  job.set_last_event(record.last_event());
  job.mutable_spec()->Swap(record.mutable_spec());
  job.mutable_replicas()->Swap(record.mutable_attempt()->mutable_replicas());
  return job;
}

pb::Node ViewOf(const core::Node& node, const core::State& state) {
  const pb::Inventory& inventory = node.record.inventory();
  const policy::Host& host = state.supply.hosts.at(node.record.name());
  pb::Node view;
  view.set_name(node.record.name());
  SetState(node, state, view);
  view.set_address(inventory.address());
  view.set_interface(inventory.interface());
  view.set_version(node.record.version());
  view.set_cpus(inventory.cpus());
  view.set_cpus_allocated(static_cast<uint32_t>(host.cpus - host.free_cpus));
  view.set_memory_mib(inventory.memory_mib());
  view.set_memory_allocated_mib(host.memory_mib - host.free_memory_mib);
  *view.mutable_leftovers() = node.record.leftovers();
  std::map<std::string, std::pair<pb::Node::Device::State, uint64_t>> holders;
  for (const pb::Leftover& leftover : view.leftovers()) {
    for (const std::string& uuid : leftover.placement().gpus()) {
      holders[uuid] = {pb::Node::Device::HELD, leftover.id().job()};
    }
  }
  for (const uint64_t job : node.jobs) {
    view.add_jobs(std::to_string(job));
    for (const pb::Placement& placement : state.jobs.at(job).allocation().placements()) {
      if (placement.node() != view.name()) continue;
      for (const std::string& uuid : placement.gpus()) {
        holders.try_emplace(uuid, pb::Node::Device::ALLOCATED, job);
      }
    }
  }
  for (const pb::Gpu& gpu : inventory.gpus()) {
    pb::Node::Device& device = *view.add_gpus();
    device.set_index(gpu.index());
    device.set_uuid(gpu.uuid());
    device.set_model(gpu.model());
    device.set_simulated(gpu.simulated());
    const auto holder = holders.find(gpu.uuid());
    device.set_state(holder == holders.end() ? pb::Node::Device::FREE : holder->second.first);
    if (holder != holders.end()) device.set_job(std::to_string(holder->second.second));
  }
  return view;
}

}  // namespace muster::server
