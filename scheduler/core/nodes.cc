#include "scheduler/core/nodes.h"

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/gpus.h"
#include "scheduler/core/health.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/leftovers.h"
#include "scheduler/core/peers.h"
#include "scheduler/core/reboots.h"
#include "scheduler/core/replicas.h"
#include "scheduler/core/spares.h"

namespace muster::core {
namespace {

void ResetWatchdog(State& state, const std::string& node) {
  state.node_deadlines.Set(node, state.now.monotonic + state.settings.node_timeout);
}

// They were meant for a connection that is gone.
void DropMessages(State& state, const std::string& node) {
  std::erase_if(state.effects.messages, [&](const Message& message) { return message.node == node; });
  std::erase(state.effects.hang_ups, node);
}

Status CheckHello(const State& state, const pb::AgentMessage& message) {
  if (message.cluster_id() != state.cluster.id()) {
    return Invalid("this node belongs to another cluster", "join it afresh");
  }
  if (message.epoch() > state.cluster.epoch()) {
    return Invalid("this node has known a later state of the cluster",
                   "start the scheduler on its newest data");
  }
  if (message.hello().protocol() < pb::Protocol::OLDEST) {
    return Invalid(Format("its agent, {}, is too old for the scheduler", Quoted(message.hello().version())),
                   "run `muster node upgrade` for it");
  }
  if (message.hello().protocol() > pb::Protocol::CURRENT) {
    return Invalid(Format("its agent, {}, is too new for the scheduler", Quoted(message.hello().version())),
                   "upgrade the scheduler first");
  }
  const pb::Inventory& inventory = message.hello().inventory();
  std::set<std::string> uuids;
  for (const pb::Gpu& gpu : inventory.gpus()) uuids.insert(gpu.uuid());
  if (inventory.cpus() > jobspec::kMaxCpus || inventory.memory_mib() > jobspec::kMaxMemoryMib ||
      uuids.size() > jobspec::kMaxGpus || std::cmp_not_equal(uuids.size(), inventory.gpus_size())) {
    return Invalid("the node's inventory is over the limits, or lists a GPU twice");
  }
  return {};
}

// A host that is reinstalled is removed, and joins again under its name.
void KeepForItsReturn(State& state, const pb::NodeRecord& record) {
  if (record.labels().empty() && record.gpus().empty()) return;
  pb::NodeRecord& former = state.former_nodes[record.name()];
  former.set_name(record.name());
  *former.mutable_labels() = record.labels();
  *former.mutable_gpus() = record.gpus();
  *state.effects.records.emplace_back().mutable_former_node() = former;
}

void TakeBackWhatItHad(State& state, Node& node) {
  const auto former = state.former_nodes.extract(node.record.name());
  if (former.empty()) return;
  node.record.MergeFrom(former.mapped());
  state.effects.records.emplace_back().set_former_node_removed(node.record.name());
  EmitEvent(state, node, pb::Event::NODE_NOTICE,
            "it has the labels and the drained GPUs that it had before its removal");
}

Status OnHello(State& state, const FromAgent& input) {
  MUSTER_TRY(CheckHello(state, input.message));
  // Such a hello would tell of the past, and make later replicas look lost.
  if (state.nodes.contains(input.node) && state.nodes.at(input.node).connection > input.connection) {
    return Invalid("it has a newer connection");
  }
  const pb::Hello& hello = input.message.hello();
  DropMessages(state, input.node);
  Node& node = state.nodes[input.node];
  node.record.set_name(input.node);
  TakeBackWhatItHad(state, node);
  *node.record.mutable_inventory() = hello.inventory();
  node.record.set_boot_id(hello.boot_id());
  node.record.set_version(hello.version());
  node.record.set_down(false);
  node.record.clear_unheard_since_restore();
  node.connected = true;
  node.is_checked = false;
  node.connection = input.connection;
  node.connected_at = state.now.monotonic;
  node.silence_extended = false;
  node.silent_rounds.reset();
  node.trouble = hello.trouble();
  node.told_to_stop.clear();
  node.recalled.clear();
  node.readings.clear();
  node.gpus_out.reset();
  // An agent clears its spares away when it loses the scheduler.
  for (auto& [job, spare] : node.spares) spare = {.is_needed = spare.is_needed};
  state.cleanup_deadlines.Clear(input.node);
  state.changed_nodes.insert(node.record.name());
  UpdateSupply(state, node);
  EmitEvent(state, node, pb::Event::NODE_READY, "connected");
  ResetWatchdog(state, input.node);

  pb::SchedulerMessage message;
  message.mutable_welcome()->set_heartbeat_ms(static_cast<uint32_t>(state.settings.heartbeat().count()));
  message.mutable_welcome()->set_timeout_ms(static_cast<uint32_t>(state.settings.node_timeout.count()));
  Send(state, input.node, std::move(message));
  OnReadings(state, node, hello.gpus());
  Reconcile(state, node, hello);
  RepeatRebootOrder(state, node);
  return {};
}

void Measure(const State& state, const pb::Usage& usage, LiveUsage& live) {
  live.usage = usage;
  const Millis span = state.now.monotonic - live.measured_at;
  // News of a GPU brings a heartbeat out of turn.
  if (span < state.settings.heartbeat() / 2) return;
  live.cpus = static_cast<double>(usage.cpu_ms() - std::min(usage.cpu_ms(), live.measured_cpu_ms)) /
              static_cast<double>(span.count());
  live.measured_at = state.now.monotonic;
  live.measured_cpu_ms = usage.cpu_ms();
}

void OnHeartbeat(State& state, Node& node, const pb::Heartbeat& beat) {
  if (std::exchange(node.trouble, beat.trouble()) != beat.trouble()) {
    UpdateSupply(state, node);
    EmitEvent(state, node, pb::Event::NODE_NOTICE,
              beat.trouble().empty() ? "it takes work again" : beat.trouble());
  }
  for (const std::string& notice : beat.notices())
    EmitEvent(state, node, pb::Event::NODE_NOTICE, Printable(notice));
  OnReadings(state, node, beat.gpus());
  if (beat.has_check_failure()) OnCheck(state, node, beat.check_failure());
  if (state.supply.hosts.at(node.record.name()).suspect != IsSuspect(state, node)) UpdateSupply(state, node);
  node.activity_samples.clear();
  for (const pb::ActivitySample& sample : beat.activity_samples())
    node.activity_samples[{sample.attempt_uid(), sample.position()}] = sample;
  auto before = std::exchange(node.usage, {});
  for (const pb::Heartbeat::ReplicaUsage& replica : beat.replicas()) {
    const std::pair key(replica.id().attempt_uid(), replica.id().position());
    const LiveUsage first{.measured_at = state.now.monotonic, .measured_cpu_ms = replica.usage().cpu_ms()};
    Measure(state, replica.usage(), node.usage[key] = before.contains(key) ? before.at(key) : first);
  }
  pb::SchedulerMessage echo;
  echo.mutable_heartbeat();
  Send(state, node.record.name(), std::move(echo));
}

// A node that is connected has been told to kill each replica that has been given up.
void GrantLease(State& state, const Node& node, int64_t from_ms) {
  pb::SchedulerMessage grant;
  grant.set_lease_from_ms(from_ms);
  Send(state, node.record.name(), std::move(grant));
}

// It is likelier that the scheduler is cut off than that most nodes have died at once.
bool ExtendSilenceIfMostAreSilent(State& state, const Node& overdue) {
  constexpr size_t kFewest = 3;
  std::vector<Node*> silent;
  size_t up = 0;
  for (auto& [name, node] : state.nodes) {
    up += node.record.down() ? 0 : 1;
    const bool quiet = state.node_deadlines.Of(name) <= state.now.monotonic + state.settings.node_timeout / 2;
    if (&node == &overdue || node.silence_extended || quiet) silent.push_back(&node);
  }
  if (silent.size() < kFewest || 2 * silent.size() <= up) return false;
  for (Node* node : silent) {
    if (std::exchange(node->silence_extended, true)) continue;
    state.node_deadlines.Set(node->record.name(), state.now.monotonic + state.settings.mass_silence_wait);
    UpdateSupply(state, *node);
    EmitEvent(state, *node, pb::Event::NODE_NOTICE,
              Format("{} of {} nodes are silent; waiting {} more", silent.size(), up,
                     FormatDuration(state.settings.mass_silence_wait)));
  }
  return true;
}

Result<Node*> Find(State& state, const std::string& name) {
  const auto found = state.nodes.find(name);
  if (found != state.nodes.end()) return &found->second;
  return Error{ErrorCode::kNotFound, "there is no node " + Quoted(name), "`muster nodes` lists them"};
}

}  // namespace

Status Handle(State& state, const FromAgent& input) {
  if (input.message.has_hello()) return OnHello(state, input);
  const auto found = state.nodes.find(input.node);
  if (found == state.nodes.end() || !found->second.connected ||
      found->second.connection != input.connection) {
    return Invalid("this connection is void, or did not start with a hello");
  }
  ResetWatchdog(state, input.node);
  Node& node = found->second;
  if (std::exchange(node.silence_extended, false)) UpdateSupply(state, node);
  node.silent_rounds.reset();
  if (input.message.has_peers()) OnPeerReport(state, node, input.message.peers());
  if (input.message.has_lease_from_ms()) GrantLease(state, node, input.message.lease_from_ms());
  if (input.message.has_report()) OnReport(state, node, input.message.report());
  if (input.message.has_spare()) OnSpareReport(state, node, input.message.spare());
  if (input.message.has_reboot()) OnRebootResult(state, node, input.message.reboot());
  if (input.message.has_heartbeat()) OnHeartbeat(state, node, input.message.heartbeat());
  return {};
}

Status Handle(State& state, const AgentLeft& input) {
  const auto found = state.nodes.find(input.node);
  if (found == state.nodes.end() || !found->second.connected ||
      found->second.connection != input.connection) {
    return {};
  }
  DropMessages(state, input.node);
  found->second.connected = false;
  UpdateSupply(state, found->second);
  EmitEvent(state, found->second, pb::Event::NODE_UNREACHABLE, "its agent disconnected");
  return {};
}

Status Handle(State& state, const Drain& input) {
  MUSTER_ASSIGN(Node * node, Find(state, input.node));
  MUSTER_TRY(jobspec::CheckText(input.reason, jobspec::kMaxPathBytes));
  if (!input.gpus.empty()) return DrainGpus(state, *node, input);
  // A drain outlasts a reboot that is under way, unless it only moves the jobs out of its way.
  if (IsInReboot(node->record) && (!input.evict || !input.reason.empty()))
    node->record.mutable_reboot()->set_was_drained(true);
  node->record.set_drained(true);
  node->record.clear_drained_for_check();
  node->record.clear_drained_for_faults();
  if (!input.reason.empty()) node->record.set_drain_reason(input.reason);
  state.changed_nodes.insert(input.node);
  UpdateSupply(state, *node);
  EmitEvent(state, *node, pb::Event::NODE_DRAINED,
            input.reason.empty() ? "drained" : "drained: " + input.reason);
  if (!input.evict) return {};
  for (const uint64_t job : std::set(node->jobs)) {
    Evict(state, state.jobs.at(job), input.node, input.node + " was drained");
  }
  StopKeptLeftovers(state, *node);
  return {};
}

Status Handle(State& state, const ResumeNode& input) {
  MUSTER_ASSIGN(Node * node, Find(state, input.node));
  if (input.gpus.empty()) MUSTER_TRY(CancelReboot(state, *node, "it was resumed"));
  MUSTER_TRY(ResumeGpus(state, *node, input.gpus));
  if (input.gpus.empty()) ClearFaults(state, *node);
  if (!input.gpus.empty() || !node->record.drained()) return {};
  node->record.clear_drained();
  node->record.clear_drain_reason();
  state.changed_nodes.insert(input.node);
  UpdateSupply(state, *node);
  EmitEvent(state, *node, pb::Event::NODE_RESUMED, "resumed");
  return {};
}

Status Handle(State& state, const LabelNode& input) {
  MUSTER_ASSIGN(Node * node, Find(state, input.node));
  auto labels = node->record.labels();
  for (const std::string& key : input.remove) labels.erase(key);
  for (const auto& [key, value] : input.set) {
    MUSTER_TRY(jobspec::CheckIdentifier(key));
    if (!value.empty()) MUSTER_TRY(jobspec::CheckIdentifier(value));
    labels[key] = value;
  }
  if (labels.size() > jobspec::kMaxLabels) {
    return Invalid(Format("a node has at most {} labels", jobspec::kMaxLabels));
  }
  *node->record.mutable_labels() = std::move(labels);
  state.changed_nodes.insert(input.node);
  UpdateSupply(state, *node);
  EmitEvent(state, *node, pb::Event::NODE_NOTICE, "its labels changed");
  return {};
}

Status Handle(State& state, const NodeFiles& input) {
  MUSTER_ASSIGN(Node * node, Find(state, input.node));
  node->has_only_copies = input.has_only_copies.value_or(node->has_only_copies);
  if (!input.data_sets || *input.data_sets == node->data_sets) return {};
  node->data_sets = *input.data_sets;
  UpdateSupply(state, *node);
  return {};
}

// Of a node that cannot be asked, this is the administrator's word that nothing runs there.
Status Handle(State& state, const RemoveNode& input) {
  MUSTER_ASSIGN(Node * node, Find(state, input.node));
  std::set<uint64_t> jobs = node->jobs;
  for (const pb::Leftover& leftover : node->record.leftovers()) {
    if (leftover.kind() != pb::Leftover::ABANDONED) jobs.insert(leftover.id().job());
  }
  if (node->connected && !jobs.empty()) {
    return Error{
        ErrorCode::kConflict, Format("{} still holds job {}", input.node, *jobs.begin()),
        Format("wait for its jobs to end, or move them with `muster node drain --evict {}`", input.node)};
  }
  if (node->connected && node->has_only_copies) {
    return Error{ErrorCode::kConflict, input.node + " has the only copy of a job's save",
                 Format("`muster node drain --wait {}` waits until it is elsewhere", input.node)};
  }
  while (!node->spares.empty()) DropSpare(state, state.jobs.at(node->spares.begin()->first), input.node);
  LoseReplicas(state, *node, "its node was removed");
  for (const uint64_t id : std::set(node->jobs)) {
    pb::JobRecord& job = state.jobs.at(id);
    for (int position = 0; position < job.allocation().placements_size(); ++position) {
      if (job.allocation().placements(position).node() == input.node) Vacate(state, job, position);
    }
  }
  DropLeftovers(state, *node, [](const pb::Leftover&) { return true; });
  EmitEvent(state, *node, pb::Event::NODE_REMOVED, "removed");
  DropMessages(state, input.node);
  state.effects.records.emplace_back().set_node_removed(input.node);
  KeepForItsReturn(state, node->record);
  state.rebooting.erase(input.node);
  state.effects.hang_ups.push_back(input.node);
  state.changed_nodes.erase(input.node);
  state.node_deadlines.Clear(input.node);
  state.cleanup_deadlines.Clear(input.node);
  state.roll_calls.Clear(input.node);
  state.supply.hosts.erase(input.node);
  ++state.supply.hosts_version;
  ++state.supply.free_version;
  state.nodes.erase(input.node);
  return {};
}

void OnSilence(State& state, Node& node) {
  if (!node.silence_extended && ExtendSilenceIfMostAreSilent(state, node)) return;
  const Millis extra = node.silence_extended ? state.settings.mass_silence_wait : Millis(0);
  DeclareDown(state, node, state.settings.node_timeout + extra);
}

void DeclareDown(State& state, Node& node, Millis silence, std::string_view remark) {
  const std::string why = Format("silent for {}{}", FormatDuration(silence), remark);
  node.silence_extended = false;
  state.node_deadlines.Clear(node.record.name());
  DropMessages(state, node.record.name());
  if (std::exchange(node.connected, false)) state.effects.hang_ups.push_back(node.record.name());
  node.record.set_down(true);
  state.changed_nodes.insert(node.record.name());
  UpdateSupply(state, node);
  EmitEvent(state, node, IsGoingDown(node.record) ? pb::Event::NODE_UNREACHABLE : pb::Event::NODE_DOWN, why);
  LoseReplicas(state, node, "its node was " + why, silence);
}

void LoadFromSnapshot(State& state, pb::NodeRecord record) {
  Node& node = state.nodes[record.name()];
  node.record = std::move(record);
  for (const pb::Leftover& leftover : node.record.leftovers()) {
    state.leftovers.emplace(leftover.id().job(), node.record.name());
  }
  UpdateSupply(state, node);
  if (!node.record.down()) ResetWatchdog(state, node.record.name());
  if (IsInReboot(node.record)) state.rebooting.insert(node.record.name());
}

}  // namespace muster::core
