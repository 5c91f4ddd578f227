#include "scheduler/core/gpus.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/jobs.h"

namespace muster::core {
namespace {

using Gpus = std::vector<const pb::Gpu*>;

constexpr uint32_t kIdlePercent = 2;

Result<Gpus> Find(const Node& node, const std::vector<std::string>& names) {
  const auto& all = node.record.inventory().gpus();
  Gpus found;
  for (const std::string& name : names) {
    const auto gpu = std::ranges::find_if(
        all, [&](const pb::Gpu& g) { return g.uuid() == name || std::to_string(g.index()) == name; });
    if (gpu == all.end()) {
      return Error{ErrorCode::kNotFound, Format("{} has no GPU {}", node.record.name(), Quoted(name)),
                   "`muster gpus` lists them"};
    }
    found.push_back(&*gpu);
  }
  return found;
}

template <typename Visit>
void ForEachHolder(State& state, const Node& node, const pb::Gpu& gpu, Visit visit) {
  for (const uint64_t id : node.jobs) {
    pb::JobRecord& job = state.jobs.at(id);
    if (!HasLiveAttempt(job)) continue;
    for (pb::Replica& replica : *job.mutable_attempt()->mutable_replicas()) {
      if (replica.node() == node.record.name() && std::ranges::count(replica.gpus(), gpu.uuid()) != 0) {
        visit(job, replica);
      }
    }
  }
}

void InterruptHolders(State& state, Node& node, const pb::Gpu& gpu, const std::string& why) {
  const std::string message = Format("GPU {} failed: {}", gpu.index(), why);
  EmitEvent(state, node, pb::Event::NODE_NOTICE, message);
  ForEachHolder(state, node, gpu, [&](pb::JobRecord& job, pb::Replica& replica) {
    if (replica.state() == pb::Replica::SUCCEEDED || !replica.gpu_fault().empty()) return;
    replica.set_gpu_fault(message);
    MarkChanged(state, job);
  });
}

void OnFault(State& state, Node& node, const pb::Gpu& gpu, const pb::GpuReading::Fault& fault) {
  pb::GpuRecord& record = (*node.record.mutable_gpus())[gpu.uuid()];
  record.set_outage(fault.message());
  record.set_faulty(true);
  InterruptHolders(state, node, gpu, fault.message());
}

void OnInterruption(State& state, Node& node, const pb::Gpu& gpu, const pb::GpuReading::Fault& interruption) {
  pb::GpuRecord& record = (*node.record.mutable_gpus())[gpu.uuid()];
  if (record.last_interruption_id() == interruption.id()) return;
  record.set_last_interruption_id(interruption.id());
  state.changed_nodes.insert(node.record.name());
  InterruptHolders(state, node, gpu, interruption.message());
}

// Each counts once, so that it does not undo a `node resume`. A defect counts again if it has been away.
bool OnFaults(State& state, Node& node, const pb::Gpu& gpu, const pb::GpuReading& reading) {
  const auto known = node.record.gpus().find(gpu.uuid());
  const pb::GpuRecord before = known == node.record.gpus().end() ? pb::GpuRecord() : known->second;
  const bool is_new_fault = reading.has_fault() && before.last_fault_id() != reading.fault().id();
  const bool defect_differs = before.last_defect_id() != reading.defect().id();
  if (!is_new_fault && !defect_differs) return false;
  pb::GpuRecord& record = (*node.record.mutable_gpus())[gpu.uuid()];
  if (is_new_fault) record.set_last_fault_id(reading.fault().id());
  record.set_last_defect_id(reading.defect().id());
  state.changed_nodes.insert(node.record.name());
  if (is_new_fault || reading.has_defect())
    OnFault(state, node, gpu, is_new_fault ? reading.fault() : reading.defect());
  return true;
}

}  // namespace

void OnReadings(State& state, Node& node,
                const google::protobuf::RepeatedPtrField<pb::GpuReading>& readings) {
  const auto& gpus = node.record.inventory().gpus();
  bool changed = false;
  for (const pb::GpuReading& reading : readings) {
    const auto gpu = std::ranges::find(gpus, reading.uuid(), &pb::Gpu::uuid);
    if (gpu == gpus.end()) continue;
    changed |= IsAvailable(std::exchange(node.readings[reading.uuid()], reading)) != IsAvailable(reading);
    changed |= OnFaults(state, node, *gpu, reading);
    if (reading.has_interruption()) OnInterruption(state, node, *gpu, reading.interruption());
    if (reading.has_utilization_percent() && reading.utilization_percent() <= kIdlePercent) {
      node.unused_since.try_emplace(reading.uuid(), state.now.monotonic);
    } else {
      node.unused_since.erase(reading.uuid());
    }
  }
  if (changed) UpdateSupply(state, node);
}

Status DrainGpus(State& state, Node& node, const Drain& input) {
  MUSTER_ASSIGN(const Gpus gpus, Find(node, input.gpus));
  for (const pb::Gpu* gpu : gpus) {
    pb::GpuRecord& record = (*node.record.mutable_gpus())[gpu->uuid()];
    if (!input.reason.empty() || record.outage().empty()) {
      record.set_outage(input.reason.empty() ? "drained" : input.reason);
    }
    EmitEvent(state, node, pb::Event::NODE_NOTICE,
              Format("GPU {} is out: {}", gpu->index(), record.outage()));
    if (!input.evict) continue;
    ForEachHolder(state, node, *gpu, [&](pb::JobRecord& job, const pb::Replica&) {
      Evict(state, job, input.node, Format("GPU {} of {} was drained", gpu->index(), input.node));
    });
  }
  state.changed_nodes.insert(input.node);
  UpdateSupply(state, node);
  return {};
}

Status ResumeGpus(State& state, Node& node, const std::vector<std::string>& names) {
  MUSTER_ASSIGN(const Gpus named, Find(node, names));
  for (const pb::Gpu& gpu : node.record.inventory().gpus()) {
    const auto record = node.record.mutable_gpus()->find(gpu.uuid());
    if (record == node.record.mutable_gpus()->end() || record->second.outage().empty() ||
        (!names.empty() && std::ranges::count(named, &gpu) == 0)) {
      continue;
    }
    record->second.clear_outage();
    record->second.clear_faulty();
    state.changed_nodes.insert(node.record.name());
    UpdateSupply(state, node);
    EmitEvent(state, node, pb::Event::NODE_NOTICE, Format("GPU {} is back in service", gpu.index()));
  }
  return {};
}

void TellOfGpusOut(State& state, Node& node) {
  const pb::NodeRecord& record = node.record;
  if (!node.connected || record.inventory().gpu_vendor().empty()) return;
  std::vector<std::string> out;
  // After a reboot the node must show that its GPUs are there.
  const bool is_drained = record.drained() && record.reboot().phase() != pb::Reboot::CHECKING;
  for (const pb::Gpu& gpu : record.inventory().gpus()) {
    const auto known = record.gpus().find(gpu.uuid());
    if (is_drained || (known != record.gpus().end() && !known->second.outage().empty()))
      out.push_back(gpu.uuid());
  }
  if (std::exchange(node.gpus_out, out) == out) return;
  pb::SchedulerMessage message;
  message.mutable_gpus_out()->mutable_uuids()->Assign(out.begin(), out.end());
  Send(state, record.name(), std::move(message));
}

}  // namespace muster::core
