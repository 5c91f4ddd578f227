#include "scheduler/core/orders.h"

#include <algorithm>
#include <array>

#include "jobspec/model/spec.h"
#include "scheduler/core/fences.h"
#include "scheduler/core/peers.h"
#include "scheduler/core/verdict.h"

namespace muster::core {
namespace {

// Every framework meets at the first replica.
void AddRendezvous(const State& state, const pb::Attempt& attempt, const pb::Replica& replica,
                   pb::Prepare& prepare) {
  if (auto target = LinkTargetOf(state, replica.node(), attempt.replicas(0).node()))
    *prepare.mutable_rendezvous() = std::move(*target);
}

// What each replica is told of its gang. To work it out for each would take the square of the gang's size.
struct GangLayout {
  GangLayout(const State& state, const pb::JobRecord& job) {
    std::set<std::string_view> hosts;
    for (const pb::Replica& replica : job.attempt().replicas()) {
      ++replicas_by_node[replica.node()];
      const auto node = state.nodes.find(replica.node());
      const std::string_view address =
          node == state.nodes.end() ? std::string_view() : node->second.record.inventory().address();
      hosts.insert(address.starts_with("127.") ? "::1" : address);
    }
    spans_hosts = hosts.size() > 1;
  }

  std::map<std::string_view, int> replicas_by_node;
  bool spans_hosts = false;
};

void AddSite(const State& state, const pb::JobRecord& job, const GangLayout& layout, pb::JobFiles& files) {
  files.set_save_interval_ms(static_cast<uint32_t>(state.settings.save_interval.count()));
  files.set_dir_is_shared(state.settings.IsShared(job.spec().dir()));
  files.set_spans_hosts(layout.spans_hosts);
}

bool HasDeadProcess(const pb::JobRecord& job) {
  constexpr std::array kDeaths = {pb::Reason::EXIT_CODE, pb::Reason::SIGNAL,    pb::Reason::OOM,
                                  pb::Reason::NODE_LOST, pb::Reason::GPU_FAULT, pb::Reason::DISK_FULL};
  return !job.cancel_requested() && std::ranges::count(kDeaths, job.reason()) != 0;
}

bool HasRestartsLeft(const pb::JobRecord& job) { return job.restarts() < job.spec().max_restarts(); }

// For a job that is stopping.
bool MayRestart(const pb::JobRecord& job) {
  using pb::Reason;
  constexpr std::array kMoves = {Reason::NODE_LOST, Reason::GPU_FAULT, Reason::EVICTED, Reason::RESIZED};
  if (job.cancel_requested() || job.reason() == Reason::NONE) return false;
  return std::ranges::count(kMoves, job.reason()) != 0 ||
         (job.attempt().stop_reason() == Reason::NONE && HasRestartsLeft(job));
}

pb::Prepare PrepareFor(const State& state, const pb::JobRecord& job, const GangLayout& layout, int position) {
  const pb::Replica& replica = job.attempt().replicas(position);
  const pb::JobSpec& spec = job.spec();
  pb::Prepare prepare = jobspec::PrepareOrder(job, position);
  if (prepare.has_files()) AddSite(state, job, layout, *prepare.mutable_files());
  prepare.set_has_siblings(layout.replicas_by_node.at(replica.node()) > 1);
  prepare.set_log_quota_bytes(state.settings.log_quota_mib << 20);
  // A survivor of a lost node may fail before it is told to stop.
  prepare.set_may_restart(HasRestartsLeft(job) || spec.warm() || spec.spares() > 0);
  return prepare;
}

}  // namespace

void SendSpareOrder(State& state, const pb::JobRecord& job, int position, const pb::Placement& spare) {
  pb::JobRecord moved = job;
  moved.mutable_attempt()->set_uid(kPrefetchUid);
  *moved.mutable_allocation()->mutable_placements(position) = spare;
  pb::Replica& replica = *moved.mutable_attempt()->mutable_replicas(position);
  replica.set_node(spare.node());
  replica.set_cpus(spare.cpus());
  replica.set_memory_mib(spare.memory_mib());
  *replica.mutable_gpus() = spare.gpus();
  AddNodeFacts(state.nodes.at(spare.node()), replica);
  pb::SchedulerMessage message;
  pb::Prepare& prepare = *message.mutable_prepare() =
      PrepareFor(state, moved, GangLayout(state, moved), position);
  prepare.clear_ports();
  prepare.clear_reports_profiles();
  // It is in no gang yet, and may not ask for an attempt's files.
  if (prepare.has_files()) prepare.mutable_files()->clear_spans_hosts();
  if (prepare.has_files()) prepare.mutable_files()->clear_inherits();
  pb::SpareOrder& order = *prepare.mutable_spare();
  order.set_origin_dir(replica.dir());
  if (const auto profiles = state.profiles.find(job.id()); profiles != state.profiles.end()) {
    *order.mutable_start() = jobspec::StartOrder(moved, position);
    *order.mutable_profiles() = profiles->second.latest;
  }
  Send(state, spare.node(), std::move(message));
}

void SendUnpark(State& state, uint64_t job, const std::string& node) {
  pb::SchedulerMessage message;
  message.set_unpark(job);
  Send(state, node, std::move(message));
}

std::optional<pb::LinkTarget> LinkTargetOf(const State& state, const std::string& from,
                                           const std::string& to) {
  if (state.settings.link_timeout == Millis(0) || !state.nodes.contains(from) || !state.nodes.contains(to))
    return std::nullopt;
  const pb::Inventory& peer = state.nodes.at(to).record.inventory();
  if (peer.probe_port() == 0 || peer.address() == state.nodes.at(from).record.inventory().address())
    return std::nullopt;
  pb::LinkTarget target;
  target.set_node(to);
  target.set_address(peer.address());
  target.set_port(peer.probe_port());
  target.set_timeout_ms(static_cast<uint32_t>(state.settings.link_timeout.count()));
  return target;
}

uint32_t GraceSeconds(const State& state, const pb::JobRecord& job) {
  const auto longest = static_cast<uint32_t>(state.settings.rules.max_preemption_grace.count() / 1000);
  const bool gives_way = job.preemptor() != 0 || job.attempt().stop_reason() == pb::Reason::PREEMPTED;
  return gives_way ? std::min(job.spec().grace_s(), longest) : job.spec().grace_s();
}

namespace {

// Fills in `layout` if it needs that.
void SendOrder(State& state, const pb::JobRecord& job, int position, std::optional<GangLayout>& layout) {
  const pb::Attempt& attempt = job.attempt();
  const pb::Replica& replica = attempt.replicas(position);
  pb::SchedulerMessage message;
  if (HasEnded(replica)) {
    // Until then its node must be able to say that the logs are stored.
    if (!replica.logs_stored()) return;
    *message.mutable_forget()->mutable_id() = IdOf(job, position);
  } else if (attempt.phase() == pb::Attempt::STOPPING) {
    *message.mutable_stop()->mutable_id() = IdOf(job, position);
    message.mutable_stop()->set_grace_s(GraceSeconds(state, job));
    if (attempt.stop_reason() == pb::Reason::PREEMPTED && job.spec().has_warning())
      *message.mutable_stop()->mutable_warning() = job.spec().warning();
    message.mutable_stop()->set_without_saving(replica.save_timed_out() || job.remove_requested());
    message.mutable_stop()->set_has_dead_peer(HasDeadProcess(job));
    message.mutable_stop()->set_may_restart(MayRestart(job));
  } else if (attempt.phase() == pb::Attempt::PREPARING && replica.state() == pb::Replica::PREPARING) {
    if (!layout) layout.emplace(state, job);
    *message.mutable_prepare() = PrepareFor(state, job, *layout, position);
    AddRendezvous(state, attempt, replica, *message.mutable_prepare());
    AddFences(state, job, *message.mutable_prepare());
  } else if (attempt.phase() == pb::Attempt::STARTED && replica.state() == pb::Replica::PREPARED) {
    *message.mutable_start() = jobspec::StartOrder(job, position);
    AddWatchedHosts(state, attempt, position, *message.mutable_start());
  } else {
    return;
  }
  Send(state, replica.node(), std::move(message));
}

void SendStartsFrom(State& state, const pb::JobRecord& job, int first) {
  const int size = job.attempt().replicas_size();
  const int end = static_cast<int>(std::min<size_t>(size, first + state.settings.plan_budget));
  for (int position = first; position < end; ++position) {
    if (!HasEnded(job.attempt().replicas(position))) SendNextOrder(state, job, position);
  }
  if (end < size) state.unsent_starts[job.id()] = end;
}

// A node understands later orders only after the one to start.
void SendStartIfUnsent(State& state, const pb::JobRecord& job, int position) {
  const auto unsent = state.unsent_starts.find(job.id());
  if (unsent != state.unsent_starts.end() && position >= unsent->second) SendNextOrder(state, job, position);
}

}  // namespace

void SendStarts(State& state, const pb::JobRecord& job) { SendStartsFrom(state, job, 0); }

void SendSomeStarts(State& state) {
  for (const auto& [id, first] : std::exchange(state.unsent_starts, {})) {
    const pb::JobRecord* job = FindUnfinished(state, id);
    if (job != nullptr && job->attempt().phase() == pb::Attempt::STARTED) SendStartsFrom(state, *job, first);
  }
}

void SendNextOrder(State& state, const pb::JobRecord& job, int position) {
  std::optional<GangLayout> layout;
  SendOrder(state, job, position, layout);
}

void SendNextOrders(State& state, const pb::JobRecord& job) {
  std::optional<GangLayout> layout;
  for (int position = 0; position < job.attempt().replicas_size(); ++position) {
    if (!HasEnded(job.attempt().replicas(position))) SendOrder(state, job, position, layout);
  }
}

void SendStepOrders(State& state, const pb::JobRecord& job, int position) {
  const pb::Replica& replica = job.attempt().replicas(position);
  if (HasEnded(replica)) return;
  SendStartIfUnsent(state, job, position);
  const auto has_exit = [](const pb::Step::Part& part) {
    return std::ranges::any_of(part.processes(), &pb::Process::has_exit_code);
  };
  pb::SchedulerMessage message;
  *message.mutable_steps()->mutable_id() = IdOf(job, position);
  for (const pb::Step& step : job.attempt().steps()) {
    const auto part = std::ranges::find(step.parts(), position, &pb::Step::Part::position);
    if (part == step.parts().end() || part->done()) continue;
    pb::Steps::Wanted& wanted = *message.mutable_steps()->add_wanted();
    wanted.set_number(step.number());
    *wanted.mutable_signals() = step.signals();
    if (step.wait_s() > 0 && std::ranges::any_of(step.parts(), has_exit))
      wanted.set_stop_after_s(step.wait_s());
    if (step.stopping() || job.cancel_requested()) {
      wanted.set_stop_after_s(0);
    } else if (part->processes().empty()) {
      *wanted.mutable_start() = jobspec::StepOrder(job, step, *part);
    }
  }
  Send(state, replica.node(), std::move(message));
}

void DeliverSignal(State& state, const pb::JobRecord& job, int position, int index) {
  const pb::Replica& replica = job.attempt().replicas(position);
  if (HasEnded(replica)) return;
  SendStartIfUnsent(state, job, position);
  pb::SchedulerMessage message;
  *message.mutable_signal()->mutable_id() = IdOf(job, position);
  message.mutable_signal()->set_sequence(job.attempt().signal_events(index));
  message.mutable_signal()->set_number(job.attempt().signals(index));
  if (index < job.attempt().signal_audiences_size())
    message.mutable_signal()->set_audience(job.attempt().signal_audiences(index));
  Send(state, replica.node(), std::move(message));
}

void SendTimeLimit(State& state, const pb::JobRecord& job, int position) {
  const pb::Replica& replica = job.attempt().replicas(position);
  if (HasEnded(replica) || !job.attempt().time_limit_changed()) return;
  SendStartIfUnsent(state, job, position);
  pb::SchedulerMessage message;
  *message.mutable_time_limit()->mutable_id() = IdOf(job, position);
  message.mutable_time_limit()->set_time_limit_s(job.spec().time_limit_s());
  Send(state, replica.node(), std::move(message));
}

}  // namespace muster::core
