#include "scheduler/core/reboots.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/validation.h"
#include "scheduler/core/health.h"

namespace muster::core {
namespace {

using pb::Reboot;

constexpr const char* kRebootReason = "for a reboot";
constexpr const char* kFailedReason = "its reboot failed: ";
// The agent gives the command this long.
constexpr Millis kCommandTimeout = std::chrono::hours(1);

void SetPhase(State& state, Node& node, Reboot::Phase phase, const std::string& news) {
  node.record.mutable_reboot()->set_phase(phase);
  *node.record.mutable_reboot()->mutable_since() = ToTimestamp(state.now.wall_micros);
  state.changed_nodes.insert(node.record.name());
  if (!IsInReboot(node.record)) {
    state.rebooting.erase(node.record.name());
    node.record.mutable_reboot()->clear_command();
  }
  UpdateSupply(state, node);
  EmitEvent(state, node, pb::Event::NODE_REBOOT, news);
}

void BeginDraining(State& state, Node& node) {
  pb::NodeRecord& record = node.record;
  // A drain for the node's faults, its check or a failed reboot is what a reboot is meant to end.
  record.mutable_reboot()->set_was_drained(record.drained() &&
                                           !record.drain_reason().starts_with(kFailedReason) &&
                                           !record.drained_for_faults() && !record.drained_for_check());
  if (!record.reboot().was_drained()) record.set_drain_reason(kRebootReason);
  record.set_drained(true);
  record.clear_drained_for_check();
  record.clear_drained_for_faults();
  SetPhase(state, node, Reboot::DRAINING, "draining for a reboot");
}

void FailReboot(State& state, Node& node, const std::string& why) {
  node.record.mutable_reboot()->set_message(why);
  node.record.set_drain_reason(kFailedReason + why);
  SetPhase(state, node, Reboot::FAILED, node.record.drain_reason());
  EmitEvent(state, node, pb::Event::NODE_DRAINED, "drained: " + node.record.drain_reason());
  Audit(state, "node.drain", node.record.name(), node.record.drain_reason());
  // The cause may well hit the others too.
  for (const std::string& name : std::set(state.rebooting)) {
    Node& other = state.nodes.at(name);
    const Reboot& reboot = other.record.reboot();
    if (reboot.id() != node.record.reboot().id() || reboot.phase() > Reboot::DRAINING) continue;
    if (reboot.phase() == Reboot::DRAINING && !reboot.was_drained()) {
      other.record.clear_drained();
      other.record.clear_drain_reason();
    }
    MUSTER_CHECK(CancelReboot(state, other, Format("the reboot of {} failed", node.record.name())).ok());
  }
}

void FinishReboot(State& state, Node& node) {
  const bool resumes = !node.record.reboot().was_drained();
  if (resumes) {
    node.record.clear_drained();
    node.record.clear_drain_reason();
    ClearFaults(state, node);
  }
  SetPhase(state, node, Reboot::DONE, resumes ? "back in service" : "back, and drained as it was before");
  Audit(state, "node.rebooted", node.record.name(), node.record.reboot().message());
}

void CheckAfterReboot(State& state, Node& node) {
  constexpr Millis kLateGpusWait = std::chrono::minutes(10);
  const pb::NodeRecord& record = node.record;
  if (!node.connected || !node.is_checked || !node.trouble.empty()) return;
  if (!record.check_failure().empty()) return FailReboot(state, node, record.check_failure());
  const auto unready = std::ranges::find_if(node.readings, [&](const auto& entry) {
    const auto known = record.gpus().find(entry.first);
    return !entry.second.unready().empty() &&
           (known == record.gpus().end() || known->second.outage().empty());
  });
  const bool lacks_gpus = std::cmp_less(record.inventory().gpus_size(), record.reboot().gpus());
  if (!lacks_gpus && unready == node.readings.end()) return FinishReboot(state, node);
  // A driver may be built, and the fabric be set up, after the agent has started.
  const bool may_come =
      !lacks_gpus || (record.inventory().gpus().empty() && !record.inventory().warnings().empty());
  if (may_come && state.now.monotonic - node.connected_at < kLateGpusWait) return;
  FailReboot(state, node,
             lacks_gpus ? Format("it has {} of its {}", record.inventory().gpus_size(),
                                 Count(record.reboot().gpus(), "GPU"))
                        : "a GPU is not ready: " + unready->second.unready());
}

void AdvanceReboot(State& state, Node& node) {
  Reboot& reboot = *node.record.mutable_reboot();
  if (reboot.phase() == Reboot::DRAINING && node.record.down()) return FailReboot(state, node, "it is down");
  // A replica that cannot be killed is a common reason to reboot.
  const auto may_end = [](const pb::Leftover& each) { return each.kind() != pb::Leftover::ABANDONED; };
  if (reboot.phase() == Reboot::DRAINING && node.connected && node.jobs.empty() && !node.has_only_copies &&
      std::ranges::none_of(node.record.leftovers(), may_end)) {
    reboot.set_boot_id(node.record.boot_id());
    reboot.set_gpus(node.record.inventory().gpus_size());
    SetPhase(state, node, Reboot::ORDERED,
             reboot.command().empty() ? "told to reboot" : "running the command before its reboot");
    RepeatRebootOrder(state, node);
  }
  if (IsGoingDown(node.record) && node.record.boot_id() != reboot.boot_id())
    SetPhase(state, node, Reboot::CHECKING, "back from its reboot");
  if (reboot.phase() == Reboot::CHECKING) CheckAfterReboot(state, node);
  if (reboot.phase() < Reboot::ORDERED || !IsInReboot(node.record)) return;
  const Millis patience =
      state.settings.reboot_timeout + (reboot.phase() == Reboot::ORDERED ? kCommandTimeout : Millis(0));
  // After an outage of the scheduler, the node may be back and just not connected yet.
  const bool may_be_back = !node.connected && !node.record.down();
  if (state.now.wall_micros - ToMicros(reboot.since()) < patience.count() * 1000 || may_be_back) return;
  FailReboot(state, node,
             Format("{} after {}",
                    !node.connected                      ? "it is not back"
                    : reboot.phase() == Reboot::CHECKING ? "it cannot take work"
                                                         : "it is still up",
                    FormatDuration(patience)));
}

}  // namespace

bool IsInReboot(const pb::NodeRecord& node) {
  return node.reboot().phase() >= Reboot::QUEUED && node.reboot().phase() < Reboot::DONE;
}

bool IsGoingDown(const pb::NodeRecord& node) {
  return node.reboot().phase() == Reboot::ORDERED || node.reboot().phase() == Reboot::REBOOTING;
}

Status Handle(State& state, const RebootNodes& input) {
  MUSTER_TRY(jobspec::CheckText(input.command, jobspec::kMaxPathBytes));
  if (input.nodes.empty()) return Invalid("no node is named");
  for (const std::string& name : input.nodes) {
    const auto node = state.nodes.find(name);
    if (node == state.nodes.end())
      return Error{ErrorCode::kNotFound, "there is no node " + Quoted(name), "`muster nodes` lists them"};
    const pb::NodeRecord& record = node->second.record;
    if (IsInReboot(record))
      return Error{ErrorCode::kConflict, name + " is being rebooted already",
                   "`muster node resume` calls that off"};
    if (record.down()) return Error{ErrorCode::kConflict, name + " is down", "leave it out"};
    if (!record.inventory().can_reboot()) {
      return Error{ErrorCode::kConflict, Format("the agent of {} does not reboot its host", name),
                   "set `reboot_command` in its configuration, or upgrade it"};
    }
  }
  const std::set<std::string, policy::NaturalOrder> names(input.nodes.begin(), input.nodes.end());
  const uint64_t id = state.cluster.last_event() + names.size();
  for (const std::string& name : names) {
    Node& node = state.nodes.at(name);
    Reboot& reboot = *node.record.mutable_reboot() = {};
    reboot.set_id(id);
    reboot.set_at_once(std::max(input.at_once, 1U));
    reboot.set_command(input.command);
    state.rebooting.insert(name);
    SetPhase(state, node, Reboot::QUEUED, "waiting for its turn to reboot");
  }
  return {};
}

void AdvanceReboots(State& state) {
  for (const std::string& name : std::set(state.rebooting)) AdvanceReboot(state, state.nodes.at(name));
  std::map<uint64_t, uint32_t> under_way;
  std::vector<Node*> queued;
  for (const std::string& name : state.rebooting) {
    Node& node = state.nodes.at(name);
    node.record.reboot().phase() == Reboot::QUEUED ? queued.push_back(&node)
                                                   : void(++under_way[node.record.reboot().id()]);
  }
  // Idle nodes go first, and then take the work that the others turn away.
  std::ranges::stable_sort(queued, {}, [](const Node* node) { return node->jobs.size(); });
  for (Node* node : queued) {
    const Reboot& reboot = node->record.reboot();
    if (reboot.phase() != Reboot::QUEUED || under_way[reboot.id()]++ >= reboot.at_once()) continue;
    BeginDraining(state, *node);
    AdvanceReboot(state, *node);
  }
}

void RepeatRebootOrder(State& state, const Node& node) {
  const Reboot& reboot = node.record.reboot();
  if (reboot.phase() != Reboot::ORDERED || node.record.boot_id() != reboot.boot_id()) return;
  pb::SchedulerMessage message;
  message.mutable_reboot()->set_id(reboot.id());
  message.mutable_reboot()->set_command(reboot.command());
  Send(state, node.record.name(), std::move(message));
}

void OnRebootResult(State& state, Node& node, const pb::RebootResult& result) {
  constexpr size_t kErrorWidth = 300;
  if (!IsGoingDown(node.record) || node.record.reboot().id() != result.id()) return;
  if (!result.error().empty())
    return FailReboot(state, node, Shorten(Printable(result.error()), kErrorWidth));
  if (!result.stays_up()) return SetPhase(state, node, Reboot::REBOOTING, "rebooting");
  node.record.mutable_reboot()->set_message("its host stayed up, as its reboot_command is none");
  node.is_checked = false;
  SetPhase(state, node, Reboot::CHECKING, node.record.reboot().message());
}

Status CancelReboot(State& state, Node& node, const std::string& why) {
  if (!IsInReboot(node.record)) return {};
  if (IsGoingDown(node.record) && node.connected) {
    return Error{ErrorCode::kConflict, node.record.name() + " is about to reboot",
                 "it is resumed by itself once it is back"};
  }
  node.record.mutable_reboot()->set_message(why);
  SetPhase(state, node, Reboot::CANCELLED, "its reboot was called off: " + why);
  return {};
}

}  // namespace muster::core
