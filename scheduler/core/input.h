// What goes into the core, and what comes out.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/units.h"
#include "proto/agent.pb.h"
#include "proto/store.pb.h"
#include "scheduler/diagnosis/cause.h"
#include "scheduler/policy/rules.h"

namespace muster::core {

struct Now {
  // For timeouts.
  Millis monotonic{};
  // For labels, usage and the order of the queue.
  int64_t wall_micros = 0;
};

struct Settings {
  Millis node_timeout = std::chrono::seconds(15);
  // On top of that, when most nodes fall silent together: the fault is then likely the scheduler's.
  Millis mass_silence_wait = std::chrono::minutes(1);
  // After the grace, for a replica that KILL does not end.
  Millis abandon_timeout = std::chrono::minutes(1);
  Millis prepare_timeout = std::chrono::minutes(5);
  // In its place, for a job with files to fetch or something to install.
  Millis setup_timeout = std::chrono::hours(1);
  // How long an attempt whose processes are gone waits for the rest of their output.
  Millis log_timeout = std::chrono::seconds(30);
  // How long a gang waits for a quiet moment to save its files, before it asks for less.
  Millis save_interval = std::chrono::minutes(1);
  // Restarts after the cluster's faults, which a job's own budget does not pay for.
  uint32_t max_relocations = 10;
  // Unfinished ones.
  uint32_t max_jobs_per_user = 100'000;
  uint64_t log_quota_mib = 256;
  // Jobs' checkpoint and output directories lie below it, if it is on a shared path.
  std::string files_dir;
  // Those that all nodes see alike.
  std::vector<std::string> shared_paths = {};
  policy::Rules rules = {};
  // Whether somebody answers Effects.inquests.
  bool reads_logs = false;
  // The site's own, which come first.
  std::vector<diagnosis::Signature> signatures = {};
  // For reaching the rendezvous. 0: that is not tried.
  Millis link_timeout = std::chrono::seconds(5);
  // How long a node's fault counts, and how many drain it. 0: none do.
  Millis suspect_for = std::chrono::hours(24);
  uint32_t drain_after_faults = 3;
  // Of all nodes, those that Muster may have drained by itself. Above 0, one always may be.
  uint32_t max_drained_percent = 10;
  Millis resize_interval = std::chrono::minutes(5);
  // Decisions in one batch. Requests and heartbeats get their turn before any more are taken.
  size_t plan_budget = 256;

  [[nodiscard]] Millis heartbeat() const { return node_timeout / 5; }
};

// What the store had at start-up.
struct Snapshot {
  pb::ClusterRecord cluster;
  std::vector<pb::NodeRecord> nodes;
  // The unfinished ones.
  std::vector<pb::JobRecord> jobs;
  // As far back as it matters to fair share.
  std::vector<pb::UsageRecord> usage = {};
};

struct Submit {
  std::string user;
  pb::JobSpec spec;
  pb::Payload payload;
  // The files that it starts from, as far as they are known, and a checkpoint on a shared path.
  std::optional<pb::FileState> files = {};
  std::string resume_dir = {};
  // The job that each term of its dependency names.
  std::vector<pb::JobRecord> awaited = {};
  // As for an administrator.
  bool any_priority = false;
};

// Of a job that waits.
struct Amend {
  uint64_t job;
  std::optional<int32_t> priority = {};
  std::optional<uint32_t> time_limit_s = {};
  std::optional<std::string> queue = {};
  std::optional<bool> preemptible = {};
  bool by_admin = false;
};

// On a shared path, where the scheduler does not see it.
struct Checkpointed {
  uint64_t job;
};

// The answer to an inquest.
struct LogTails {
  uint64_t job;
  std::string attempt_uid;
  diagnosis::Tails tails;
};

// A finding begins, or ends if it has no message.
struct Notice {
  uint64_t job;
  std::string attempt_uid;
  pb::Finding finding;
  std::optional<pb::Stacks> stacks = {};
  // A stall has lasted for the job's hang timeout.
  bool is_hang = false;
};

// node_timeout must stay, as the agents have been told it.
struct Configure {
  Settings settings;
};

// Uses up a job's id, which is then cluster().last_job(), so that it can stand for something else.
struct TakeId {};

// Changes of a job's replicas have been merged into its saves, or it has been given its predecessors' files.
struct FilesMerged {
  uint64_t job;
  std::string attempt_uid;
  // With the version that the merge began with.
  pb::FileState files;
  // Unless empty, the job's.
  std::string resume_dir = {};
};

struct Cancel {
  uint64_t job;
  // For an allocation that has served its purpose.
  std::optional<int32_t> exit_code = {};
};

// Makes a job of an element that has not started, so that it can be changed alone. State.elements has its id.
struct Detach {
  uint64_t array;
  uint32_t index;
};

// Its number is then the attempt's `last_step`.
struct StartStep {
  uint64_t job;
  std::optional<uint32_t> attempt;
  pb::Step step;
  pb::StepCommand command;
};

struct SignalStep {
  uint64_t job;
  uint32_t attempt;
  uint32_t step;
  // 0 stops it.
  uint32_t number;
};

struct SendSignal {
  uint64_t job;
  uint32_t number;
  std::optional<pb::Audience::Value> audience = {};
};

struct SetHeld {
  uint64_t job;
  bool held;
};

// Finished jobs have left the core, so for these three the caller attaches the record.
struct Requeue {
  pb::JobRecord job;
  bool hold = false;
  // Of an element, if it still has one.
  std::optional<pb::JobRecord> array = {};
  // The jobs that the conditions of the two name, as far as they exist.
  std::vector<pb::JobRecord> awaited = {};
  bool by_itself = false;
};

struct Remove {
  pb::JobRecord job;
};

// Removes it if it is finished, and leaves its checkpoints and outputs.
struct Expire {
  pb::JobRecord job;
};

// Connections are numbered in the order in which they were opened. A Hello comes first on each, and makes
// the node's earlier ones void.
struct FromAgent {
  std::string node;
  pb::AgentMessage message;
  uint64_t connection = 0;
};

struct AgentLeft {
  std::string node;
  uint64_t connection = 0;
};

struct RemoveNode {
  std::string node;
};

struct Drain {
  std::string node;
  std::string reason = {};
  bool evict = false;
  // Only these, by index or UUID.
  std::vector<std::string> gpus = {};
};

struct ResumeNode {
  std::string node;
  std::vector<std::string> gpus = {};
};

struct LabelNode {
  std::string node;
  std::map<std::string, std::string> set;
  std::vector<std::string> remove = {};
};

// The store has just been taken from a backup. Nothing in the lost time can have gone past these.
struct Restored {
  uint64_t epoch;
  uint64_t last_job;
};

using Input = std::variant<Submit, Cancel, SendSignal, SetHeld, Requeue, Remove, Expire, FromAgent, AgentLeft,
                           RemoveNode, Drain, ResumeNode, LabelNode, FilesMerged, Restored, Detach, StartStep,
                           SignalStep, TakeId, Amend, Checkpointed, Configure, LogTails, Notice>;

struct Message {
  std::string node;
  // A Prepare lacks its payload, secrets and token, and a step its command. The sender adds those.
  pb::SchedulerMessage body;
};

struct Effects {
  // Commit these first, as one synced batch.
  std::vector<pb::Record> records;
  // Only then send these, and any replies.
  std::vector<Message> messages;
  // Nodes whose connection is void.
  std::vector<std::string> hang_ups;
  // Jobs whose failed attempt waits for its LogTails.
  std::vector<uint64_t> awaiting_tails;
};

}  // namespace muster::core
