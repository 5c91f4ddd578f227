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
  // Removes the earliest deadline and returns its key, if that deadline is at or before `now`.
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

// What a running replica uses, from its node's heartbeats.
struct LiveUsage {
  pb::Usage usage;
  // The average number of CPUs that the replica kept busy between its last two measurements.
  std::optional<double> cpus = {};
  // The monotonic time of the last measurement, and the replica's total CPU time then.
  Millis measured_at{};
  uint64_t measured_cpu_ms = 0;
};

// A job's spare on one node. None of this is stored.
struct SpareStanding {
  // Which saves and profiles the node has been told of on this connection.
  std::string ordered = {};
  // Why the node could not prepare it, or empty if it could. Absent until it has said.
  std::optional<std::string> outcome = {};
  // Its job is about to use it, so it is not lent any more.
  bool is_needed = false;
};

struct Node {
  pb::NodeRecord record;
  bool connected = false;
  // The number of the newest connection on which the agent has sent a Hello.
  uint64_t connection = 0;
  // The monotonic time of that Hello.
  Millis connected_at{};
  // The node fell silent together with most others, and has been given more time.
  bool silence_extended = false;
  // What the node has last said of the hosts that it watches, and when, on the monotonic clock.
  pb::PeerReport peers;
  Millis peers_reported_at{};
  // How many rounds of a roll call the node has not answered. Absent once it is heard from.
  std::optional<uint32_t> silent_rounds;
  // The agent has reported on its health check since its Hello.
  bool is_checked = false;
  // Why the node can take no work, as its agent says. Empty if it can.
  std::string trouble;
  // From the node's heartbeats, and never stored. GPUs are keyed by UUID, replicas by attempt uid and
  // position.
  std::map<std::string, pb::GpuReading> readings;
  std::map<std::pair<std::string, uint32_t>, LiveUsage> usage;
  std::map<std::pair<std::string, uint32_t>, pb::ActivitySample> activity_samples;
  // By GPU UUID: the monotonic time since which the GPU has been idle and has not been allocated anew.
  std::map<std::string, Millis> unused_since;
  // The GpusOut that the agent has been sent on this connection.
  std::optional<std::vector<std::string>> gpus_out;
  // As in NodeFiles.
  std::set<std::string> data_sets;
  bool has_only_copies = false;
  // The jobs that hold some of the node's resources.
  std::set<uint64_t> jobs;
  // By the id of their job, which is not in `jobs` for that.
  std::map<uint64_t, SpareStanding> spares;
  // Leftovers that have been told to stop on this connection, by attempt uid and position.
  std::set<std::pair<std::string, uint32_t>> told_to_stop;
  // Replicas that the node has been sent a RecallJob for on this connection, and whether it has been
  // answered.
  std::map<std::pair<std::string, uint32_t>, bool> recalled;
};

// Whether the GPU's own node would give it a new job.
inline bool IsAvailable(const pb::GpuReading& reading) {
  return reading.busy().empty() && reading.unready().empty();
}

// The node's name in Slurm host lists: its own name if that resolves, otherwise its address.
inline const std::string& HostOf(const Node& node) {
  return node.record.inventory().name_resolves() ? node.record.name() : node.record.inventory().address();
}

// Copies the node's address and the like into a replica that is placed there.
void AddNodeFacts(const Node& node, pb::Replica& replica);
// Whether a replica could start in that placement now.
bool IsWell(const policy::Host& host, const pb::Placement& placement);

struct State {
  struct Profiles {
    pb::ImportProfiles latest;
    uint64_t version = 0;
  };

  Settings settings;
  Now now;
  std::mt19937_64 random;
  policy::Policy policy;

  pb::ClusterRecord cluster;
  // The id of the job that CreateJob has made last.
  uint64_t newest_job = 0;
  // The monotonic time at which the cluster's uptime was 0.
  Millis uptime_origin = now.monotonic - Millis(cluster.uptime_ms());
  std::map<uint64_t, pb::JobRecord> jobs;
  std::map<std::string, Node, policy::NaturalOrder> nodes;
  policy::Supply supply;

  std::map<std::string, uint32_t> jobs_by_user;
  // As of the last TakeEffects: all but the single jobs that merely wait, which may be very many.
  std::set<uint64_t> notable_jobs;
  std::map<std::string, pb::UserRecord> users;
  // The labels and GPUs of removed nodes.
  std::map<std::string, pb::NodeRecord> former_nodes;
  // The nodes whose reboot has not ended.
  std::set<std::string, policy::NaturalOrder> rebooting;
  // When the reservations are next looked at, on the monotonic clock.
  Millis reservation_check = Millis::max();
  // Each leftover's job and node.
  std::multiset<std::pair<uint64_t, std::string>> leftovers;
  // A cache of parsed array specs, by array id.
  std::map<uint64_t, jobspec::Array> arrays;
  // From (array id, element index) to the element's job id, for the elements in `jobs`.
  std::map<std::pair<uint64_t, uint32_t>, uint64_t> elements;
  // Pairs of (awaited job, job that depends on it).
  std::set<std::pair<uint64_t, uint64_t>> dependents;
  // Pairs of (NameHash, job id), for `singleton` dependencies. Array elements are left out.
  std::set<std::pair<size_t, uint64_t>> namesakes;
  // Pairs of (label of a job, job that has a `job:` source in it).
  std::set<std::pair<std::string, uint64_t>> data_readers;

  // One deadline per job. By phase it is the prepare timeout, the linger time, the stop timeout or the
  // restart back-off. All deadlines are on the monotonic clock.
  Deadlines<uint64_t> job_deadlines;
  // When a job's attempt ends even though its logs, or its LogTails, have not arrived.
  Deadlines<uint64_t> log_deadlines;
  // When a waiting job may begin, or an allocation has been idle for too long.
  Deadlines<uint64_t> alarms;
  // When a node has been silent for too long.
  Deadlines<std::string> node_deadlines;
  // The next round of the roll call for a node that its peers miss.
  Deadlines<std::string> roll_calls;
  // When a node's STALE leftovers are abandoned if they have not died.
  Deadlines<std::string> cleanup_deadlines;
  // Until this time, further progress of a job within the same activity emits no event.
  Deadlines<uint64_t> quiet_until;

  // When an elastic job looks for more nodes.
  Deadlines<uint64_t> growth_checks;
  // When a job checks its spares, and when it moves to them after a save.
  Deadlines<uint64_t> spare_checks;
  Deadlines<uint64_t> moves;
  // By job: what its warm replicas have imported. Never stored, as it has the values of variables.
  std::map<uint64_t, Profiles> profiles;
  // When an attempt ends before its logs have arrived, and then when those are given up.
  Deadlines<uint64_t> late_log_deadlines;
  // The job and position of each failed replica whose GPUs are being checked.
  std::set<std::pair<uint64_t, int>> gpu_checks;
  // The jobs whose LogTails have been asked for.
  std::set<uint64_t> awaiting_tails;

  // The users whose standing has changed, and the id from which their jobs are yet to be reviewed.
  std::set<std::string> users_to_review;
  uint64_t review_from = 0;

  // A job that has ended, of which its dependents from the id `next` on have yet to be informed.
  struct UntoldEnd {
    pb::JobRecord job;
    uint64_t next = 0;
  };
  std::map<uint64_t, UntoldEnd> untold_ends;

  // By job: the position from which the replicas of a large gang have yet to be told to start.
  std::map<uint64_t, int> unsent_starts;

  // The remaining fields collect the work and the results of the current batch.
  std::set<uint64_t> changed_jobs;
  std::set<uint64_t> jobs_to_advance;
  // The arrays that have had their batch's worth of cancelled elements, and go on in the next batch.
  std::set<uint64_t> partly_cancelled;
  std::set<std::string> changed_nodes;
  std::map<std::string, pb::RequestRecord> requests;
  Effects effects;

  // See ClusterRecord.uptime_ms.
  [[nodiscard]] Millis UptimeAt(Millis monotonic) const { return monotonic - uptime_origin; }
};

// The job will be stored, and looked at again by the next Plan.
void MarkChanged(State& state, const pb::JobRecord& job);
// Logs an event with the job's present state.
void EmitEvent(State& state, pb::JobRecord& job, pb::Event::Kind kind, std::string message);
void EmitEvent(State& state, const Node& node, pb::Event::Kind kind, std::string message);
// Adds what Muster has done by itself to the audit log.
void Audit(State& state, std::string action, std::string subject, std::string detail, std::string owner = "");

void SetState(pb::JobRecord& job, pb::JobState::Value value, pb::Reason::Value reason, std::string message);
// Queues a message for the node's agent. The message is dropped if the node is not connected; the node's next
// Hello makes the core send whatever is still needed.
void Send(State& state, const std::string& node, pb::SchedulerMessage message);

// Whether the job cannot start unless somebody sees to it.
inline bool IsStuck(const pb::JobRecord& job) {
  return job.reason() == pb::Reason::WAITING_FOR_NODES || job.reason() == pb::Reason::DEPENDENCY_FAILED;
}
// Brings State::notable_jobs up to date for this job.
void Classify(State& state, const pb::JobRecord& job);

// The job must not be in the state yet.
pb::JobRecord& AddJob(State& state, pb::JobRecord job);
// Adds `job` as a pending job with the next id, and emits no event. `job` must already have its user, its
// spec and, for an element, its array and index.
pb::JobRecord& CreateJob(State& state, pb::JobRecord job);
void EraseJob(State& state, uint64_t id);
// Null if the job has finished or is unknown.
pb::JobRecord* FindUnfinished(State& state, uint64_t id);

using jobspec::LabelOf;
// A hash of the job's user and name.
size_t NameHash(const pb::JobRecord& job);
inline bool IsArray(const pb::JobRecord& job) { return !job.elements().empty(); }
// The parsed form of the array's spec, from the cache in State::arrays.
const jobspec::Array& ArrayOf(State& state, const pb::JobRecord& array);

// Counts the job's allocation against its nodes, and changes no record: all that loading the job needs.
void TakeAllocation(State& state, pb::JobRecord& job);
void Allocate(State& state, pb::JobRecord& job, pb::Allocation allocation);
void Deallocate(State& state, pb::JobRecord& job);
// Frees the placement at `position` and leaves it vacant (without a node). Does nothing if it is vacant.
void Vacate(State& state, pb::JobRecord& job, int position);
// The jobs that use the spare which job `owner` has on `node`.
std::vector<uint64_t> BorrowersOf(const State& state, uint64_t owner, const std::string& node);
// Brings JobRecord.lent of the job with this id up to date.
void RecountLoans(State& state, uint64_t id);
// Whether the replica at `position` of a live attempt has lost its placement, so that the attempt no longer
// waits for its node.
bool IsGivenUp(const pb::JobRecord& job, int position);
// Rebuilds the node's entry in State::supply from the node, its jobs and its leftovers.
void UpdateSupply(State& state, const Node& node);

}  // namespace muster::core
