// The core's settings, its inputs, and the effects that it returns.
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
#include "scheduler/policy/run_times.h"

namespace muster::core {

struct Now {
  // For timeouts.
  Millis monotonic{};
  // For labels, usage and the order of the queue.
  int64_t wall_micros = 0;
};

// Takes the place of an attempt's uid in the orders for a spare, and for a node that fills its caches for a
// waiting job.
inline constexpr const char* kPrefetchUid = "prefetch";

struct Settings {
  // Whether the absolute `path` lies within `shared_paths`.
  [[nodiscard]] bool IsShared(const std::string& path) const;

  // How long a node may be silent before it is declared down.
  Millis node_timeout = std::chrono::seconds(15);
  // Replaces node_timeout for a node that the other hosts of its gang miss too. 0: they do not watch it.
  Millis peer_timeout = std::chrono::seconds(2);
  // Added to node_timeout when most nodes fall silent together: the fault is then likely the scheduler's.
  Millis mass_silence_wait = std::chrono::minutes(1);
  // How long to wait, after the grace period, for a replica that SIGKILL does not end.
  Millis abandon_timeout = std::chrono::minutes(1);
  // How long a replica may take to get ready to start.
  Millis prepare_timeout = std::chrono::minutes(5);
  // Replaces prepare_timeout for a job with files to fetch or something to install.
  Millis setup_timeout = std::chrono::hours(1);
  // How long an attempt whose processes are gone waits for the rest of their output.
  Millis log_timeout = std::chrono::seconds(30);
  // How long a gang waits for a quiet moment to save its files, before it asks for less.
  Millis save_interval = std::chrono::minutes(1);
  // The most restarts of a job after faults of the cluster, since it last made progress. These do not count
  // against its max_restarts.
  uint32_t max_relocations = 10;
  // Counts unfinished jobs only.
  uint32_t max_jobs_per_user = 100'000;
  uint64_t log_quota_mib = 256;
  // The parent of jobs' checkpoint and output directories. Used only if it lies within shared_paths.
  std::string files_dir;
  // Directories that have the same contents on all nodes.
  std::vector<std::string> shared_paths = {};
  policy::Rules rules = {};
  // Whether the caller answers Effects::awaiting_tails with LogTails inputs.
  bool reads_logs = false;
  // The site's own failure signatures, which are tried before the built-in ones.
  std::vector<diagnosis::Signature> signatures = {};
  // How long a node may take to reach the node of its gang's first replica. 0 turns that check off.
  Millis link_timeout = std::chrono::seconds(5);
  // How long a fault counts against its node.
  Millis suspect_for = std::chrono::hours(24);
  // A node with this many faults within suspect_for is drained. 0: faults never drain a node.
  uint32_t drain_after_faults = 3;
  // The most nodes that Muster drains by itself, in percent of all nodes. Any value above 0 allows at least
  // one.
  uint32_t max_drained_percent = 10;
  // How long an elastic job runs before it first looks for more nodes.
  Millis resize_interval = std::chrono::minutes(5);
  // How long a node may take to come back from a reboot, and to pass its health check.
  Millis reboot_timeout = std::chrono::minutes(30);
  // The most policy decisions in one batch. Requests and heartbeats are served before more are taken.
  size_t plan_budget = 256;

  [[nodiscard]] Millis heartbeat() const { return node_timeout / 5; }
};

// A finished job, as far as it tells how long the next one like it will run.
struct PastRun {
  policy::RunTimes::Keys kind;
  Millis run_time;
};

// What the store had at start-up.
struct Snapshot {
  pb::ClusterRecord cluster;
  std::vector<pb::NodeRecord> nodes;
  // Unfinished jobs only.
  std::vector<pb::JobRecord> jobs;
  // Only the records that are recent enough to matter to fair share.
  std::vector<pb::UsageRecord> usage = {};
  std::vector<pb::UserRecord> users = {};
  std::vector<pb::Reservation> reservations = {};
  std::vector<pb::NodeRecord> former_nodes = {};
  // Oldest first.
  std::vector<PastRun> past_runs = {};
  // The finished jobs that an open condition of `jobs` names.
  std::vector<pb::JobRecord> awaited = {};
};

struct Submit {
  std::string user;
  pb::JobSpec spec;
  pb::Payload payload;
  // The files that the job starts from, as far as they are known.
  std::optional<pb::FileState> files = {};
  // A checkpoint directory on a shared path to resume from, or empty.
  std::string resume_dir = {};
  // For each term of the job's dependency, the stored record of the job that the term names.
  std::vector<pb::JobRecord> awaited = {};
  // Allows a priority above the queue's maximum, as for an administrator.
  bool any_priority = false;
};

// Changes a pending job, or the time limit of one that has started. Absent fields stay as they are.
struct Amend {
  uint64_t job;
  std::optional<int32_t> priority = {};
  std::optional<uint32_t> time_limit_s = {};
  std::optional<std::string> queue = {};
  std::optional<bool> preemptible = {};
  bool by_admin = false;
  std::optional<std::string> reservation = {};
};

// A job has written a checkpoint to a shared path, where the scheduler does not see it.
struct Checkpointed {
  uint64_t job;
};

// The ends of a failed attempt's logs, for diagnosis. This is the answer to Effects::awaiting_tails.
struct LogTails {
  uint64_t job;
  std::string attempt_uid;
  diagnosis::Tails tails;
};

// Reports a finding about a running attempt, such as a stall. A finding without a message withdraws the
// earlier finding of its kind.
struct Notice {
  uint64_t job;
  std::string attempt_uid;
  pb::Finding finding;
  std::optional<pb::Stacks> stacks = {};
  // A stall has lasted for the job's hang timeout.
  bool is_hang = false;
};

// Replaces the settings. node_timeout must not change, because the agents have been told its value.
struct Configure {
  Settings settings;
};

// Uses up one job id, for something that is not a job. The id is then cluster().last_job().
struct TakeId {};

// Replaces a job's saved files, after its replicas' changes have been merged into them or it has inherited
// its predecessors' files.
struct FilesMerged {
  uint64_t job;
  std::string attempt_uid;
  // The new state. Its `version` is the one that the merge began with.
  pb::FileState files;
  // Replaces the job's resume_dir, unless empty.
  std::string resume_dir = {};
  // A sentence on files that the merge has lost, or empty.
  std::string trouble = {};
};

struct Cancel {
  uint64_t job;
  // Releases an interactive allocation with this exit code, instead of cancelling it.
  std::optional<int32_t> exit_code = {};
};

// Makes a job of an array element that has not started, so that the element can be changed alone. The new
// job's id is then in State::elements.
struct Detach {
  uint64_t array;
  uint32_t index;
};

// Adds a step to a running job. The step's number is then the attempt's `last_step`.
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
  // The signal. 0 stops the step.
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

// Runs a job again. Finished jobs have left the core, so Requeue, Remove and Expire carry the stored record.
struct Requeue {
  pb::JobRecord job;
  bool hold = false;
  // The job's array, if the job is an element and the array still exists.
  std::optional<pb::JobRecord> array = {};
  // The jobs that the conditions of `job` and `array` name, as far as they still exist.
  std::vector<pb::JobRecord> awaited = {};
  // The job asked for its own requeue.
  bool by_itself = false;
  // If the job is an array: the positions of its ended elements whose records have been deleted.
  std::vector<size_t> forgotten = {};
};

// Deletes a job, after cancelling it if it is unfinished.
struct Remove {
  pb::JobRecord job;
};

// Deletes a job if it is finished, but leaves its checkpoints and outputs on a shared path.
struct Expire {
  pb::JobRecord job;
  // The job stays, and its record says that its logs are gone.
  bool only_logs = false;
};

// The store has fetched files that a finished job had left on its nodes.
struct UploadedLate {
  pb::JobRecord job;
  pb::FileState files;
};

// How far the file store has come with the blobs that nodes keep of a job. See FileState.drained.
struct FilesDrained {
  enum class Step {
    kBegun,     // Nodes keep some from now on.
    kAdvanced,  // The store has all of `files`.
    kDone,      // Nodes keep none any longer.
    kLost,      // The job has ended, and no node has some that its last save needs.
  };
  pb::JobRecord job;
  Step step;
  pb::FileSet files = {};
};

// Which replica builds something for its gang, and with what result. It replaces the record of the same topic
// and key, and counts only while that attempt is being prepared.
struct BuildShared {
  uint64_t job;
  pb::BuildRecord build;
};

// What a node has of jobs' files. Neither part is stored.
struct NodeFiles {
  std::string node;
  // As in BlobReport.
  std::optional<std::set<std::string>> data_sets = {};
  // It keeps a save that neither the file store nor a node in service has.
  std::optional<bool> has_only_copies = {};
};

// A message from a node's agent. Connections are numbered in the order in which they were opened. A Hello
// comes first on each connection, and invalidates the node's earlier connections.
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
  // Also moves the running jobs away.
  bool evict = false;
  // If not empty, drains only these GPUs, named by index or UUID.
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

// The store has just been restored from a backup. `epoch` and `last_job` are at least as high as any that
// were used after the backup was made.
struct Restored {
  uint64_t epoch;
  uint64_t last_job;
};

// A node's answer to a RecallJob.
struct Recalled {
  std::string node;
  pb::ReplicaReport report;
  // Absent if its seal is not this cluster's, or the store knows that the attempt has ended.
  std::optional<pb::JobRecord> job = {};
  pb::Payload payload = {};
  // The blob store has the files that the attempt started from.
  bool has_its_files = false;
  // If the backup has the job as finished: what must have happened to it since.
  std::optional<Requeue> requeue = {};
};

// Adds an entry to the audit log. The core sets its time.
struct Audited {
  pb::AuditEntry entry;
};

// What a host knows of a user's account. A uid that differs from the one that the host had before makes the
// account a new one, which has nothing of the old.
struct SeeUser {
  std::string user;
  // A key of UserRecord.uids.
  std::string host;
  uint32_t uid;
  // Only the scheduler's host tells these.
  std::optional<std::vector<std::string>> groups = {};
};

// Stops the user's jobs, and keeps them waiting until EnableUser.
struct DisableUser {
  std::string user;
  std::string reason = {};
  // Cancels the jobs instead, and takes all that the user has had from the name.
  bool removes = false;
};

struct EnableUser {
  std::string user;
  // Undoes the last change of the user's uid.
  bool same_person = false;
};

struct Reserve {
  // The core fills in its times and parts.
  pb::Reservation reservation;
  // The nodes to take, or to choose from. Empty: all.
  std::vector<std::string> nodes = {};
  // How many nodes or GPUs to choose. With neither, it takes all of `nodes`.
  uint32_t node_count = 0;
  uint32_t gpus = 0;
  std::string gpu_type = {};
  // On the wall clock. Absent: now, unless a job is in the way.
  std::optional<Millis> start = {};
};

struct Unreserve {
  std::string name;
};

// The reboot's id is then cluster().last_event().
struct RebootNodes {
  std::vector<std::string> nodes;
  uint32_t at_once = 1;
  std::string command = {};
};

using Input = std::variant<Submit, Cancel, SendSignal, SetHeld, Requeue, Remove, Expire, FromAgent, AgentLeft,
                           RemoveNode, Drain, ResumeNode, LabelNode, FilesMerged, Restored, Detach, StartStep,
                           SignalStep, TakeId, Amend, Checkpointed, Configure, LogTails, Notice, Recalled,
                           UploadedLate, Audited, SeeUser, DisableUser, EnableUser, Reserve, Unreserve,
                           RebootNodes, BuildShared, FilesDrained, NodeFiles>;

struct Message {
  std::string node;
  // A Prepare lacks its payload, secrets and token, and a step lacks its command. The sender adds them.
  pb::SchedulerMessage body;
};

struct Effects {
  // Commit these first, as one synced batch.
  std::vector<pb::Record> records;
  // Only then send these, and any replies.
  std::vector<Message> messages;
  // Nodes whose connection the caller must close.
  std::vector<std::string> hang_ups;
  // Jobs whose failed attempt waits for a LogTails input from the caller.
  std::vector<uint64_t> awaiting_tails;
};

}  // namespace muster::core
