// The core's state, and the bookkeeping that every change to it shares.
#pragma once

#include <map>

#include <random>
#include <set>

#include "jobspec/launch/replica_orders.h"
#include "jobspec/model/array.h"
#include "scheduler/core/input.h"
#include "scheduler/policy/policy.h"

namespace muster::core {

// At most one deadline for each key.
template <typename Key>
class Deadlines {
 public:
  void Set(const Key& key, Millis when) {
    Clear(key);
    by_key_.emplace(key, when);
    by_time_.emplace(when, key);
  }
  void Clear(const Key& key) {
    if (const auto entry = by_key_.extract(key)) by_time_.erase({entry.mapped(), key});
  }
  [[nodiscard]] size_t size() const { return by_key_.size(); }
  [[nodiscard]] bool Has(const Key& key) const { return by_key_.contains(key); }
  [[nodiscard]] Millis Of(const Key& key) const { return Has(key) ? by_key_.at(key) : Millis::max(); }
  [[nodiscard]] Millis Earliest() const { return by_time_.empty() ? Millis::max() : by_time_.begin()->first; }
  std::optional<Key> TakeDue(Millis now) {
    if (Earliest() > now) return std::nullopt;
    Key key = by_time_.begin()->second;
    Clear(key);
    return key;
  }
  void PostponeAll(Millis delay) {
    for (const auto& [key, when] : std::map(by_key_)) Set(key, when + delay);
  }

 private:
  std::map<Key, Millis> by_key_;
  std::set<std::pair<Millis, Key>> by_time_;
};

struct LiveUsage {
  pb::Usage usage;
  // How many CPUs it kept busy between its last two measurements, and when and at what the later was.
  std::optional<double> cpus = {};
  Millis measured_at{};
  uint64_t measured_cpu_ms = 0;
};

struct Node {
  pb::NodeRecord record;
  bool connected = false;
  // The newest on which it has said hello.
  uint64_t connection = 0;
  // It fell silent together with most others, and has been given more time.
  bool silence_extended = false;
  // Why it can take no work, as its agent says.
  std::string trouble;
  // From its newest heartbeat, and never stored. GPUs go by UUID, replicas by attempt uid and position.
  std::map<std::string, pb::GpuReading> readings;
  std::map<std::pair<std::string, uint32_t>, LiveUsage> usage;
  std::map<std::pair<std::string, uint32_t>, pb::ActivitySample> activity_samples;
  // GPUs that have done no work since then, nor changed hands.
  std::map<std::string, Millis> unused_since;
  // Those that hold some of its resources.
  std::set<uint64_t> jobs;
  // Leftovers that have been told to stop on this connection, by attempt uid and position.
  std::set<std::pair<std::string, uint32_t>> told_to_stop;
};

// Its name in Slurm's lists.
inline const std::string& HostOf(const Node& node) {
  return node.record.inventory().name_resolves() ? node.record.name() : node.record.inventory().address();
}

struct State {
  Settings settings;
  Now now;
  std::mt19937_64 random;
  policy::Policy policy;

  pb::ClusterRecord cluster;
  std::map<uint64_t, pb::JobRecord> jobs;
  std::map<std::string, Node, policy::NaturalOrder> nodes;
  policy::Supply supply;

  std::map<std::string, uint32_t> jobs_by_user;
  // Each leftover's job and node.
  std::multiset<std::pair<uint64_t, std::string>> leftovers;
  // Arrays' specs as they have been read, and the ids of their elements among `jobs`, by array and index.
  std::map<uint64_t, jobspec::Array> arrays;
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> elements;
  // A job, and one that waits to hear of it.
  std::set<std::pair<uint64_t, uint64_t>> dependents;
  // A hash of user and name, and a job that has them. Elements are left out.
  std::set<std::pair<size_t, uint64_t>> namesakes;

  // What a job's means follows from its phase: the end of preparing, of stopping or of a back-off.
  Deadlines<uint64_t> job_deadlines;
  Deadlines<uint64_t> log_deadlines;
  // When a waiting job may begin, or an allocation has been idle for too long.
  Deadlines<uint64_t> alarms;
  Deadlines<std::string> node_deadlines;
  // For a node's stale replicas to die.
  Deadlines<std::string> cleanup_deadlines;
  // Until then, progress within one activity of a job is no event.
  Deadlines<uint64_t> quiet_until;

  // When an elastic job looks for more nodes.
  Deadlines<uint64_t> growth_checks;
  // Those whose LogTails have been asked for.
  std::set<uint64_t> awaiting_tails;

  // Of the current batch.
  std::set<uint64_t> changed_jobs;
  std::set<uint64_t> jobs_to_advance;
  std::set<std::string> changed_nodes;
  std::map<std::string, pb::RequestRecord> requests;
  Effects effects;
};

// The job will be stored, and looked at again by the next Plan.
void MarkChanged(State& state, const pb::JobRecord& job);
// Logs an event with the job's present state.
void EmitEvent(State& state, pb::JobRecord& job, pb::Event::Kind kind, std::string message);
void EmitEvent(State& state, const Node& node, pb::Event::Kind kind, std::string message);
void SetState(pb::JobRecord& job, pb::JobState::Value value, pb::Reason::Value reason, std::string message);
// Dropped if the node is not connected: its next Hello brings about whatever is still needed.
void Send(State& state, const std::string& node, pb::SchedulerMessage message);

// The job must not be in the state yet.
pb::JobRecord& AddJob(State& state, pb::JobRecord job);
// With the next id, and as yet without an event. `job` has its user, spec and place in an array.
pb::JobRecord& CreateJob(State& state, pb::JobRecord job);
void EraseJob(State& state, uint64_t id);
// Null if it has finished.
pb::JobRecord* FindUnfinished(State& state, uint64_t id);

using jobspec::LabelOf;
size_t NameHash(const pb::JobRecord& job);
inline bool IsArray(const pb::JobRecord& job) { return !job.elements().empty(); }
const jobspec::Array& ArrayOf(State& state, const pb::JobRecord& array);

void Allocate(State& state, pb::JobRecord& job, pb::Allocation allocation);
void Deallocate(State& state, pb::JobRecord& job);
// Gives up one placement, if it is not vacant already.
void Vacate(State& state, pb::JobRecord& job, int position);
// Of a live attempt: its placement is vacant, so its node is no longer asked about it.
bool IsGivenUp(const pb::JobRecord& job, int position);
// Derives the node's entry in the supply from the node, its jobs and its leftovers.
void Recount(State& state, const Node& node);

}  // namespace muster::core
