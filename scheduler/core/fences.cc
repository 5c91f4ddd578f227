#include "scheduler/core/fences.h"

#include <algorithm>

#include "jobspec/model/spec.h"
#include "scheduler/core/leftovers.h"

namespace muster::core {
namespace {

// A successor waits by its own order's figure, so a shorter one would not be safe for running jobs.
constexpr uint32_t kLeaseMs = 2000;

// An ABANDONED one has been sent KILL, and a KEPT one lets no attempt begin.
bool NeedsFence(const pb::Leftover& leftover) {
  return leftover.kind() == pb::Leftover::STALE && !leftover.fenced();
}

bool IsFencedBy(const pb::Leftover& leftover, const pb::JobRecord& job) {
  const std::string& uid = leftover.id().attempt_uid();
  return NeedsFence(leftover) &&
         (leftover.id().job() == job.id() ? uid != job.attempt().uid()
                                          : std::ranges::count(job.attempt().fenced_attempts(), uid) != 0);
}

// The nodes that may have a leftover which the job's attempt fences.
std::set<std::string> NodesToFence(const State& state, const pb::JobRecord& job) {
  if (job.attempt().fenced_attempts().empty()) return NodesWithLeftovers(state, job.id());
  std::set<std::string> nodes;
  for (const auto& [id, node] : state.leftovers) nodes.insert(node);
  return nodes;
}

}  // namespace

std::optional<pb::Fence> FenceOf(const Settings& settings, const pb::JobRecord& job) {
  if (settings.shared_paths.empty()) return std::nullopt;
  pb::Fence fence;
  fence.set_lease_ms(kLeaseMs);
  if (!job.files_dir().empty()) {
    fence.add_dirs(job.files_dir());
  } else if (settings.IsShared(settings.files_dir)) {
    fence.add_dirs(settings.files_dir);
  } else {
    // The job's files go through the scheduler, but its program may name any path.
    fence.set_is_search(true);
    if (settings.IsShared(job.spec().dir())) fence.add_dirs(job.spec().dir());
    fence.mutable_dirs()->Add(settings.shared_paths.begin(), settings.shared_paths.end());
  }
  return job.spec().on_node_lost() == "restart" ? std::optional(std::move(fence)) : std::nullopt;
}

// A job that has not ended may yet turn out to have finished its work there, and else fences its own.
void ChooseOthersToFence(const State& state, const std::string& user, pb::Attempt& attempt) {
  if (state.settings.shared_paths.empty()) return;
  std::set<std::string> uids;
  for (const auto& [id, node] : state.leftovers) {
    const auto job = state.jobs.find(id);
    if (job != state.jobs.end() && !jobspec::IsFinal(job->second.state())) continue;
    for (const pb::Leftover& leftover : state.nodes.at(node).record.leftovers()) {
      if (leftover.id().job() == id && leftover.user() == user && NeedsFence(leftover))
        uids.insert(leftover.id().attempt_uid());
    }
  }
  attempt.mutable_fenced_attempts()->Add(uids.begin(), uids.end());
}

void AddFences(const State& state, const pb::JobRecord& job, pb::Prepare& prepare) {
  if (state.settings.shared_paths.empty() || !prepare.has_files()) return;
  if (auto fence = FenceOf(state.settings, job)) *prepare.mutable_fence() = std::move(*fence);
  std::set<std::string> uids;
  for (const std::string& node : NodesToFence(state, job)) {
    for (const pb::Leftover& leftover : state.nodes.at(node).record.leftovers()) {
      const std::string& uid = leftover.id().attempt_uid();
      if (!IsFencedBy(leftover, job) || !uids.insert(uid).second) continue;
      if (leftover.id().job() != job.id()) {
        (*prepare.add_other_fences() = leftover.fence()).add_earlier_attempts(uid);
      } else if (prepare.has_fence()) {
        prepare.mutable_fence()->add_earlier_attempts(uid);
      }
    }
  }
}

void MarkLeftoversFenced(State& state, const pb::JobRecord& job) {
  if (state.settings.shared_paths.empty()) return;
  for (const std::string& node : NodesToFence(state, job)) {
    for (pb::Leftover& leftover : *state.nodes.at(node).record.mutable_leftovers()) {
      if (!IsFencedBy(leftover, job)) continue;
      leftover.set_fenced(true);
      state.changed_nodes.insert(node);
    }
  }
}

}  // namespace muster::core
