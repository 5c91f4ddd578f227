#include "scheduler/server/lookout.h"

#include <algorithm>

#include "common/format.h"
#include "common/text.h"
#include "common/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/diagnosis/stacks.h"

namespace muster::server {
namespace {

const pb::Finding* FindingOf(const pb::JobRecord& job, pb::Finding::Kind kind) {
  const auto found = std::ranges::find(job.attempt().findings(), kind, &pb::Finding::kind);
  return found == job.attempt().findings().end() ? nullptr : &*found;
}

pb::Finding NewFinding(pb::Finding::Kind kind, Millis age = {}) {
  pb::Finding finding;
  finding.set_kind(kind);
  *finding.mutable_since() = ToTimestamp(WallMicros() - 1000 * age.count());
  return finding;
}

bool HasHung(const pb::JobRecord& job, const diagnosis::Rhythm& rhythm) {
  return job.spec().hang_timeout_s() > 0 &&
         rhythm.stall() >= rhythm.Stretch(std::chrono::seconds(job.spec().hang_timeout_s()));
}

// Empty unless every replica that runs has been heard of.
std::vector<diagnosis::Sign> SignsOf(const core::State& state, const pb::Attempt& attempt) {
  std::vector<diagnosis::Sign> signs;
  for (int position = 0; position < attempt.replicas_size(); ++position) {
    const pb::Replica& replica = attempt.replicas(position);
    if (replica.state() != pb::Replica::RUNNING) continue;
    const auto node = state.nodes.find(replica.node());
    if (node == state.nodes.end() || !node->second.connected) return {};
    const auto pulse = node->second.pulses.find({attempt.uid(), position});
    if (pulse == node->second.pulses.end()) return {};
    signs.push_back({&pulse->second});
    for (const std::string& uuid : replica.gpus()) {
      const auto reading = node->second.readings.find(uuid);
      if (reading != node->second.readings.end()) signs.back().gpus.push_back(&reading->second);
    }
  }
  return signs;
}

}  // namespace

Lookout::Lookout(net::EventLoop& loop, Engine& engine, Inspections& inspections, const Config& config)
    : engine_(engine), inspections_(inspections), config_(config), timer_(loop) {
  LookAround();
}

void Lookout::LookAround() {
  const core::State& state = engine_.state();
  auto before = std::exchange(watches_, {});
  for (const auto& [id, holder] : state.policy.board().holders()) {
    const pb::JobRecord& job = state.jobs.at(id);
    if (job.state() != pb::JobState::RUNNING) continue;
    watches_.insert(before.extract(job.attempt().uid()));
    Look(job, watches_[job.attempt().uid()]);
  }
  timer_.Start(std::max(state.settings.heartbeat() / 3, Millis(200)), [this] { LookAround(); });
}

void Lookout::Look(const pb::JobRecord& job, Watch& watch) {
  LookForIdleGpus(job);
  // These wait for their users.
  if (job.spec().alloc() || job.spec().pty()) return;
  std::vector<diagnosis::Sign> signs = SignsOf(engine_.state(), job.attempt());
  if (signs.empty()) return;
  const Millis now = net::MonotonicNow();
  watch.rhythm.Observe(signs, now);
  LookForStall(job, watch);
  // Only replicas of one kind can be compared.
  const auto replica_of = [&](const diagnosis::Sign& sign) -> const pb::Replica& {
    return job.attempt().replicas(static_cast<int>(sign.pulse->position()));
  };
  std::erase_if(signs, [&](const diagnosis::Sign& sign) {
    return jobspec::RoleOf(job.spec(), replica_of(sign)).service();
  });
  watch.stragglers.Observe(signs, now, config_.straggler_after);
  pb::Finding finding = NewFinding(pb::Finding::STRAGGLER, config_.straggler_after);
  if (const diagnosis::Straggler* slow = watch.stragglers.found();
      slow != nullptr && watch.rhythm.stall() < config_.straggler_after / 3) {
    finding.set_rank(slow->rank);
    finding.set_node(replica_of(signs[slow->sign]).node());
    finding.set_message(Format("rank {} on {} is steadily slower than its peers: {}", slow->worker,
                               finding.node(), slow->evidence));
  }
  Tell(job, std::move(finding));
}

void Lookout::LookForStall(const pb::JobRecord& job, Watch& watch) {
  const Millis stall = watch.rhythm.stall();
  if (watch.rhythm.has_just_moved()) return Tell(job, NewFinding(pb::Finding::STALL));
  const bool is_news =
      FindingOf(job, pb::Finding::STALL) == nullptr && stall >= watch.rhythm.Patience(config_.stall_after);
  if (watch.inspecting || (!is_news && !HasHung(job, watch.rhythm))) return;
  const auto done = [this, id = job.id(), uid = job.attempt().uid(),
                     stall](const Result<pb::Stacks>& stacks) { OnStacks(id, uid, stall, *stacks); };
  watch.inspecting = inspections_.Start(job, done).ok();
}

void Lookout::OnStacks(uint64_t id, const std::string& attempt_uid, Millis stall, const pb::Stacks& stacks) {
  const auto watch = watches_.find(attempt_uid);
  const auto job = engine_.state().jobs.find(id);
  if (watch == watches_.end() || job == engine_.state().jobs.end()) return;
  watch->second.inspecting = false;
  const diagnosis::Rhythm& rhythm = watch->second.rhythm;
  // A node that is dying is no hang: its loss has its own remedy.
  const auto is_gone = [&nodes = engine_.state().nodes](const std::string& node) {
    return !nodes.contains(node) || !nodes.at(node).connected;
  };
  if (rhythm.stall() < stall || std::ranges::any_of(stacks.silent_nodes(), is_gone)) return;
  const pb::Finding* known = FindingOf(job->second, pb::Finding::STALL);
  pb::Finding finding = NewFinding(pb::Finding::STALL, net::MonotonicNow() - rhythm.moved_at());
  if (known != nullptr) *finding.mutable_since() = known->since();
  finding.set_message("nothing has moved for " +
                      FormatDuration(std::chrono::round<std::chrono::seconds>(stall)));
  diagnosis::Explain(stacks, finding);
  MUSTER_CHECK(
      engine_.Apply(core::Notice{id, attempt_uid, std::move(finding), stacks, HasHung(job->second, rhythm)})
          .ok());
}

void Lookout::LookForIdleGpus(const pb::JobRecord& job) {
  const core::State& state = engine_.state();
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

void Lookout::Tell(const pb::JobRecord& job, pb::Finding finding) {
  const pb::Finding* known = FindingOf(job, finding.kind());
  const bool is_known = known == nullptr ? finding.message().empty()
                                         : !finding.message().empty() && known->rank() == finding.rank();
  if (!is_known)
    MUSTER_CHECK(engine_.Apply(core::Notice{job.id(), job.attempt().uid(), std::move(finding)}).ok());
}

}  // namespace muster::server
