#include "scheduler/core/state.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "filetree/saves/data_source.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/health.h"
#include "scheduler/core/usage_accounting.h"

namespace muster::core {
namespace {

pb::EventRecord& AddEvent(State& state, pb::Event::Kind kind, std::string message) {
  state.cluster.set_last_event(state.cluster.last_event() + 1);
  pb::EventRecord& record = *state.effects.records.emplace_back().mutable_event();
  pb::Event& event = *record.mutable_event();
  event.set_sequence(state.cluster.last_event());
  *event.mutable_time() = ToTimestamp(state.now.wall_micros);
  event.set_kind(kind);
  event.set_message(std::move(message));
  return record;
}

// Empty if no path is shared that could hold it.
std::string FilesDir(const State& state, const pb::JobRecord& job) {
  // Not to be guessed by another user, or shared with another cluster's job of the same id.
  const std::string name = Format("{}-{:06x}", job.id(), state.now.wall_micros & 0xffffff);
  if (job.spec().store_files()) return "";
  if (state.settings.IsShared(state.settings.files_dir)) return Resolve(state.settings.files_dir, name);
  return state.settings.IsShared(job.spec().dir()) ? Resolve(job.spec().dir(), ".muster/" + name) : "";
}

// Call after a placement has been taken or given up.
void NoteLoan(State& state, const pb::Placement& placement) {
  if (placement.lender() == 0 || !state.jobs.contains(placement.lender())) return;
  RecountLoans(state, placement.lender());
  UpdateSupply(state, state.nodes.at(placement.node()));
}

// Takes the node's spares out of `host`, and offers one of them to borrowers: the one that is lent already,
// or else the first.
void AddSpares(State& state, const Node& node, policy::Host& host) {
  const std::string& name = node.record.name();
  if (!state.supply.spares.empty()) state.supply.spares.erase(name);
  std::optional<policy::Spare> offered;
  for (const auto& [id, standing] : node.spares) {
    const pb::JobRecord& owner = state.jobs.at(id);
    policy::Spare spare{id, *std::ranges::find(owner.spares().placements(), name, &pb::Placement::node)};
    std::ranges::copy_if(owner.lent().placements(), std::back_inserter(spare.borrowed),
                         [&](const pb::Placement& each) { return each.node() == name; });
    host.Take(spare.placement);
    state.jobs_to_advance.insert(id);
    if (!offered || !spare.borrowed.empty()) offered = std::move(spare);
  }
  if (offered && !node.spares.at(offered->owner).is_needed && node.record.leftovers().empty())
    state.supply.spares.emplace(name, std::move(*offered));
}

}  // namespace

bool Settings::IsShared(const std::string& path) const {
  return std::ranges::any_of(shared_paths, [&](const std::string& dir) { return IsWithin(path, dir); });
}

void AddNodeFacts(const Node& node, pb::Replica& replica) {
  replica.set_address(node.record.inventory().address());
  replica.set_interface(node.record.inventory().interface());
  replica.set_host(HostOf(node));
  replica.clear_gpu_indices();
  for (const std::string& uuid : replica.gpus()) {
    const auto& gpus = node.record.inventory().gpus();
    replica.add_gpu_indices(
        static_cast<uint32_t>(std::ranges::find(gpus, uuid, &pb::Gpu::uuid) - gpus.begin()));
  }
}

bool IsWell(const policy::Host& host, const pb::Placement& placement) {
  return host.standing == policy::Host::Standing::kReady &&
         std::ranges::none_of(host.gpus, [&](const policy::Host::Gpu& gpu) {
           return gpu.blocked && std::ranges::count(placement.gpus(), gpu.uuid) != 0;
         });
}

void MarkChanged(State& state, const pb::JobRecord& job) {
  state.changed_jobs.insert(job.id());
  state.jobs_to_advance.insert(job.id());
}

void EmitEvent(State& state, pb::JobRecord& job, pb::Event::Kind kind, std::string message) {
  pb::EventRecord& record = AddEvent(state, kind, std::move(message));
  record.set_job(job.id());
  record.set_ordinal(job.event_count());
  record.mutable_event()->set_job(LabelOf(job));
  record.mutable_event()->set_user(job.user());
  record.mutable_event()->set_state(job.state());
  record.mutable_event()->set_reason(job.reason());
  job.set_event_count(job.event_count() + 1);
  job.set_last_event(record.event().sequence());
  state.changed_jobs.insert(job.id());
}

void EmitEvent(State& state, const Node& node, pb::Event::Kind kind, std::string message) {
  AddEvent(state, kind, std::move(message)).mutable_event()->set_node(node.record.name());
}

void Audit(State& state, std::string action, std::string subject, std::string detail, std::string owner) {
  pb::AuditEntry& entry = *state.effects.records.emplace_back().mutable_audit();
  *entry.mutable_time() = ToTimestamp(state.now.wall_micros);
  entry.set_action(std::move(action));
  entry.set_subject(std::move(subject));
  entry.set_owner(std::move(owner));
  entry.set_detail(std::move(detail));
}

void SetState(pb::JobRecord& job, pb::JobState::Value value, pb::Reason::Value reason, std::string message) {
  job.set_state(value);
  job.set_reason(reason);
  job.set_message(std::move(message));
}

void Send(State& state, const std::string& node, pb::SchedulerMessage message) {
  const auto found = state.nodes.find(node);
  if (found == state.nodes.end() || !found->second.connected) return;
  message.set_cluster_id(state.cluster.id());
  message.set_epoch(state.cluster.epoch());
  state.effects.messages.push_back({node, std::move(message)});
}

void Classify(State& state, const pb::JobRecord& job) {
  if (job.state() != pb::JobState::PENDING || IsArray(job) || job.has_allocation() || IsStuck(job)) {
    state.notable_jobs.insert(job.id());
  } else {
    state.notable_jobs.erase(job.id());
  }
}

pb::JobRecord& AddJob(State& state, pb::JobRecord job) {
  Classify(state, job);
  ++state.jobs_by_user[job.user()];
  const uint64_t id = job.id();
  if (job.array() != 0) state.elements[{job.array(), job.array_index()}] = id;
  if (job.array() == 0) state.namesakes.emplace(NameHash(job), id);
  for (const pb::DataSource& data : job.spec().data()) {
    if (const auto source = saves::SplitJobSource(data.source())) state.data_readers.emplace(source->job, id);
  }
  return state.jobs.emplace(id, std::move(job)).first->second;
}

pb::JobRecord& CreateJob(State& state, pb::JobRecord job) {
  job.set_id(state.newest_job = state.cluster.last_job() + 1);
  // The further components of a heterogeneous job have the next ids.
  state.cluster.set_last_job(job.id() + job.spec().slurm().components_size());
  if (!IsArray(job)) job.set_files_dir(FilesDir(state, job));
  SetState(job, pb::JobState::PENDING, pb::Reason::NONE, "queued");
  return AddJob(state, std::move(job));
}

void EraseJob(State& state, uint64_t id) {
  const pb::JobRecord& job = state.jobs.at(id);
  if (--state.jobs_by_user.at(job.user()) == 0) state.jobs_by_user.erase(job.user());
  state.elements.erase({job.array(), job.array_index()});
  state.namesakes.erase({NameHash(job), id});
  for (const pb::DataSource& data : job.spec().data()) {
    if (const auto source = saves::SplitJobSource(data.source())) state.data_readers.erase({source->job, id});
  }
  state.arrays.erase(id);
  state.notable_jobs.erase(id);
  state.jobs_to_advance.erase(id);
  state.jobs.erase(id);
}

pb::JobRecord* FindUnfinished(State& state, uint64_t id) {
  const auto found = state.jobs.find(id);
  return found == state.jobs.end() || jobspec::IsFinal(found->second.state()) ? nullptr : &found->second;
}

size_t NameHash(const pb::JobRecord& job) {
  return std::hash<std::string>()(job.user() + '\0' + job.spec().name());
}

const jobspec::Array& ArrayOf(State& state, const pb::JobRecord& array) {
  const auto [entry, is_new] = state.arrays.try_emplace(array.id());
  if (is_new) entry->second = *jobspec::ParseArray(array.spec().array());
  return entry->second;
}

void TakeAllocation(State& state, pb::JobRecord& job) {
  for (const pb::Placement& placement : job.allocation().placements()) {
    if (placement.node().empty()) continue;
    state.supply.hosts.at(placement.node()).Take(placement);
    Node& node = state.nodes.at(placement.node());
    node.jobs.insert(job.id());
    for (const std::string& uuid : placement.gpus()) node.unused_since.erase(uuid);
  }
  ReportRunning(state, job);
}

void Allocate(State& state, pb::JobRecord& job, pb::Allocation allocation) {
  *job.mutable_allocation() = std::move(allocation);
  if (!job.has_held_since()) *job.mutable_held_since() = ToTimestamp(state.now.wall_micros);
  TakeAllocation(state, job);
  for (const pb::Placement& placement : job.allocation().placements()) NoteLoan(state, placement);
}

void Deallocate(State& state, pb::JobRecord& job) {
  if (!job.has_allocation()) return;
  SettleUsage(state, job);
  state.policy.Release(job.id(), WallTime(state));
  job.clear_held_since();
  job.clear_preemptor();
  const pb::Allocation freed = std::move(*job.mutable_allocation());
  job.clear_allocation();
  state.changed_jobs.insert(job.id());
  for (const pb::Placement& placement : freed.placements()) {
    if (placement.node().empty()) continue;
    state.supply.hosts.at(placement.node()).Give(placement);
    state.nodes.at(placement.node()).jobs.erase(job.id());
    ++state.supply.free_version;
  }
  // After a restore, a leftover or a recalled job may have the same GPU.
  for (const pb::Placement& placement : freed.placements()) {
    NoteLoan(state, placement);
    const auto node = state.nodes.find(placement.node());
    if (node != state.nodes.end() &&
        (!node->second.record.leftovers().empty() || job.attempt().epoch() < state.cluster.epoch()))
      UpdateSupply(state, node->second);
  }
}

void Vacate(State& state, pb::JobRecord& job, int position) {
  pb::Placement& placement = *job.mutable_allocation()->mutable_placements(position);
  if (placement.node().empty()) return;
  Node& node = state.nodes.at(placement.node());
  SettleUsage(state, job);
  const pb::Placement freed = std::exchange(placement, {});
  // The policy caches each running job's placements until hosts_version changes.
  ++state.supply.hosts_version;
  MarkChanged(state, job);
  if (std::ranges::count(job.allocation().placements(), node.record.name(), &pb::Placement::node) == 0) {
    node.jobs.erase(job.id());
  }
  NoteLoan(state, freed);
  UpdateSupply(state, node);
}

std::vector<uint64_t> BorrowersOf(const State& state, uint64_t owner, const std::string& node) {
  std::vector<uint64_t> borrowers;
  std::ranges::copy_if(state.nodes.at(node).jobs, std::back_inserter(borrowers), [&](uint64_t id) {
    return std::ranges::any_of(state.jobs.at(id).allocation().placements(), [&](const pb::Placement& each) {
      return each.node() == node && each.lender() == owner;
    });
  });
  return borrowers;
}

void RecountLoans(State& state, uint64_t id) {
  pb::JobRecord& owner = state.jobs.at(id);
  pb::Allocation lent;
  for (const pb::Placement& spare : owner.spares().placements()) {
    for (const uint64_t borrower : BorrowersOf(state, id, spare.node())) {
      for (const pb::Placement& each : state.jobs.at(borrower).allocation().placements()) {
        if (each.node() == spare.node() && each.lender() == id) *lent.add_placements() = each;
      }
    }
  }
  if (lent.SerializeAsString() == owner.lent().SerializeAsString()) return;
  if (owner.has_held_since()) SettleUsage(state, owner);
  *owner.mutable_lent() = std::move(lent);
  MarkChanged(state, owner);
}

bool IsGivenUp(const pb::JobRecord& job, int position) {
  return job.allocation().placements(position).node().empty();
}

void UpdateSupply(State& state, const Node& node) {
  using Standing = policy::Host::Standing;
  policy::Host host(node.record.inventory());
  for (const auto& [key, value] : node.record.labels()) host.labels[key] = value;
  for (policy::Host::Gpu& gpu : host.gpus) {
    const auto record = node.record.gpus().find(gpu.uuid);
    const auto reading = node.readings.find(gpu.uuid);
    gpu.blocked = (record != node.record.gpus().end() && !record->second.outage().empty()) ||
                  (reading != node.readings.end() && !IsAvailable(reading->second));
  }
  host.suspect = IsSuspect(state, node);
  host.data_sets = node.data_sets;
  host.standing = node.connected && !node.silence_extended ? Standing::kReady : Standing::kAway;
  for (const pb::Leftover& leftover : node.record.leftovers()) {
    host.Take(leftover.placement());
    if (leftover.kind() == pb::Leftover::STALE) host.standing = Standing::kAway;
  }
  if (node.record.down() || node.record.drained() || !node.trouble.empty()) host.standing = Standing::kOut;
  for (const uint64_t job : node.jobs) {
    for (const pb::Placement& placement : state.jobs.at(job).allocation().placements()) {
      if (placement.node() == node.record.name()) host.Take(placement);
    }
  }
  AddSpares(state, node, host);
  // A job that needs what a leftover may hold for good must not block the queue.
  for (const pb::Leftover& leftover : node.record.leftovers()) {
    if (leftover.kind() == pb::Leftover::ABANDONED) host.WriteOff(leftover.placement());
  }
  const auto [entry, is_new] = state.supply.hosts.try_emplace(node.record.name());
  if (is_new || !host.IsSameWhenIdle(entry->second)) ++state.supply.hosts_version;
  entry->second = std::move(host);
  ++state.supply.free_version;
}

}  // namespace muster::core
