#include "scheduler/controllers/job_health_monitor.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/agents/activity.h"
#include "scheduler/diagnosis/stacks.h"

namespace muster::scheduler {
namespace {

const pb::Finding* FindingOf(const pb::JobRecord& job, pb::Finding::Kind kind) {
  const auto found = std::ranges::find(job.attempt().findings(), kind, &pb::Finding::kind);
  return found == job.attempt().findings().end() ? nullptr : &*found;
}

bool HasHung(const pb::JobRecord& job, const diagnosis::StallDetector& stall_detector) {
  return job.spec().hang_timeout_s() > 0 &&
         stall_detector.stall() >= stall_detector.Stretch(std::chrono::seconds(job.spec().hang_timeout_s()));
}

}  // namespace

JobHealthMonitor::JobHealthMonitor(net::Executor& loop, Engine& engine, StackCollector& stack_collector,
                                   const Config& config)
    : loop_(loop), engine_(engine), stack_collector_(stack_collector), config_(config), timer_(loop) {
  LookAround();
}

pb::Finding JobHealthMonitor::NewFinding(pb::Finding::Kind kind, Millis age) const {
  pb::Finding finding;
  finding.set_kind(kind);
  *finding.mutable_since() = ToTimestamp(loop_.WallMicros() - 1000 * age.count());
  return finding;
}

void JobHealthMonitor::LookAround() {
  const core::State& state = engine_.uncommitted();
  auto before = std::exchange(watches_, {});
  for (const auto& [id, holder] : state.policy.queue_state().holders()) {
    const pb::JobRecord& job = state.jobs.at(id);
    if (job.state() != pb::JobState::RUNNING) continue;
    watches_.insert(before.extract(job.attempt().uid()));
    Look(job, watches_[job.attempt().uid()]);
  }
  timer_.Start(std::max(state.settings.heartbeat() / 3, Millis(200)), [this] { LookAround(); });
}

void JobHealthMonitor::Look(const pb::JobRecord& job, Watch& watch) {
  LookForIdleGpus(job);
  // These wait for their users.
  if (job.spec().alloc() || job.spec().pty()) return;
  std::vector<diagnosis::ReplicaActivity> activities = ActivityOf(engine_.uncommitted(), job.attempt());
  if (activities.empty()) return;
  const Millis now = loop_.Now();
  watch.stall_detector.Observe(activities, now);
  LookForStall(job, watch);
  // Only replicas of one kind can be compared.
  const auto replica_of = [&](const diagnosis::ReplicaActivity& activity) -> const pb::Replica& {
    return job.attempt().replicas(static_cast<int>(activity.sample->position()));
  };
  std::erase_if(activities, [&](const diagnosis::ReplicaActivity& activity) {
    return jobspec::RoleOf(job.spec(), replica_of(activity)).service();
  });
  watch.stragglers.Observe(activities, now, config_.straggler_after);
  pb::Finding finding = NewFinding(pb::Finding::STRAGGLER, config_.straggler_after);
  if (const diagnosis::Straggler* slow = watch.stragglers.found();
      slow != nullptr && watch.stall_detector.stall() < config_.straggler_after / 3) {
    finding.set_rank(slow->rank);
    finding.set_node(replica_of(activities[slow->activity_index]).node());
    finding.set_message(Format("rank {} on {} is steadily slower than its peers: {}", slow->worker,
                               finding.node(), slow->evidence));
  }
  Tell(job, std::move(finding));
}

void JobHealthMonitor::LookForStall(const pb::JobRecord& job, Watch& watch) {
  const Millis stall = watch.stall_detector.stall();
  if (watch.stall_detector.has_just_moved()) return Tell(job, NewFinding(pb::Finding::STALL));
  const bool is_news = FindingOf(job, pb::Finding::STALL) == nullptr &&
                       stall >= watch.stall_detector.Patience(config_.stall_after);
  if (watch.inspecting || (!is_news && !HasHung(job, watch.stall_detector))) return;
  const auto done = [this, id = job.id(), uid = job.attempt().uid(),
                     stall](const Result<pb::Stacks>& stacks) { OnStacks(id, uid, stall, *stacks); };
  watch.inspecting = stack_collector_.Start(job, done).ok();
}

void JobHealthMonitor::OnStacks(uint64_t id, const std::string& attempt_uid, Millis stall,
                                const pb::Stacks& stacks) {
  const auto watch = watches_.find(attempt_uid);
  const auto job = engine_.uncommitted().jobs.find(id);
  if (watch == watches_.end() || job == engine_.uncommitted().jobs.end()) return;
  watch->second.inspecting = false;
  const diagnosis::StallDetector& stall_detector = watch->second.stall_detector;
  // A node that is dying is no hang: its loss has its own remedy.
  const auto is_gone = [&nodes = engine_.uncommitted().nodes](const std::string& node) {
    return !nodes.contains(node) || !nodes.at(node).connected;
  };
  if (stall_detector.stall() < stall || std::ranges::any_of(stacks.silent_nodes(), is_gone)) return;
  const pb::Finding* known = FindingOf(job->second, pb::Finding::STALL);
  pb::Finding finding = NewFinding(pb::Finding::STALL, loop_.Now() - stall_detector.moved_at());
  if (known != nullptr) *finding.mutable_since() = known->since();
  const auto in_seconds = [](Millis length) {
    return FormatDuration(std::chrono::round<std::chrono::seconds>(length));
  };
  finding.set_message(
      stall_detector.has_busy_cpus()
          ? Format("nothing but its CPUs has moved for {}, as when NCCL's start waits for a rank",
                   in_seconds(loop_.Now() - stall_detector.moved_at()))
          : "nothing has moved for " + in_seconds(stall));
  diagnosis::Explain(stacks, finding);
  MUSTER_CHECK(engine_
                   .Apply(core::Notice{id, attempt_uid, std::move(finding), stacks,
                                       HasHung(job->second, stall_detector)})
                   .ok());
}

void JobHealthMonitor::LookForIdleGpus(const pb::JobRecord& job) {
  const core::State& state = engine_.uncommitted();
  size_t idle = 0;
  size_t held = 0;
  for (const pb::Replica& replica : job.attempt().replicas()) {
    const auto node = state.nodes.find(replica.node());
    if (node == state.nodes.end() || !node->second.connected) return;
    held += replica.gpus_size();
    idle += std::ranges::count_if(
        replica.gpus(), [&, &unused = node->second.unused_since](const std::string& uuid) {
          return unused.contains(uuid) && state.now.monotonic - unused.at(uuid) >= config_.idle_gpu_after;
        });
  }
  pb::Finding finding = NewFinding(pb::Finding::IDLE_GPUS, config_.idle_gpu_after);
  if (idle > 0)
    finding.set_message(Format("it has left {} of {} unused for over {}", idle, Count(held, "GPU"),
                               FormatDuration(config_.idle_gpu_after)));
  Tell(job, std::move(finding));
}

void JobHealthMonitor::Tell(const pb::JobRecord& job, pb::Finding finding) {
  const pb::Finding* known = FindingOf(job, finding.kind());
  const bool is_known = known == nullptr ? finding.message().empty()
                                         : !finding.message().empty() && known->rank() == finding.rank();
  if (!is_known)
    MUSTER_CHECK(engine_.Apply(core::Notice{job.id(), job.attempt().uid(), std::move(finding)}).ok());
}

}  // namespace muster::scheduler
