#include "scheduler/core/fences.h"

#include <algorithm>

#include "common/os/files.h"
#include "scheduler/core/leftovers.h"

namespace muster::core {
namespace {

// A successor waits by its own order's figure, so a shorter one would not be safe for running jobs.
constexpr uint32_t kLeaseMs = 2000;

// An ABANDONED one has been sent KILL, and a KEPT one lets no attempt begin.
bool NeedsFence(const pb::Leftover& leftover, const pb::JobRecord& job) {
  return leftover.id().job() == job.id() && leftover.kind() == pb::Leftover::STALE && !leftover.fenced() &&
         leftover.id().attempt_uid() != job.attempt().uid();
}

}  // namespace

void AddFence(const State& state, const pb::JobRecord& job, pb::Prepare& prepare) {
  const std::vector<std::string>& shared_paths = state.settings.shared_paths;
  if (shared_paths.empty() || job.spec().on_node_lost() != "restart" || !prepare.has_files()) return;
  const auto is_shared = [&](const std::string& path) {
    return std::ranges::any_of(shared_paths, [&](const std::string& dir) { return IsWithin(path, dir); });
  };
  pb::Fence& fence = *prepare.mutable_fence();
  fence.set_lease_ms(kLeaseMs);
  if (!job.files_dir().empty()) {
    fence.add_dirs(job.files_dir());
  } else if (is_shared(state.settings.files_dir)) {
    fence.add_dirs(state.settings.files_dir);
  } else {
    // The job's files go through the scheduler, but its program may name any path.
    fence.set_is_search(true);
    if (is_shared(job.spec().dir())) fence.add_dirs(job.spec().dir());
    fence.mutable_dirs()->Add(shared_paths.begin(), shared_paths.end());
  }
  std::set<std::string> attempts;
  for (const std::string& node : NodesWithLeftovers(state, job.id())) {
    for (const pb::Leftover& leftover : state.nodes.at(node).record.leftovers()) {
      if (NeedsFence(leftover, job)) attempts.insert(leftover.id().attempt_uid());
    }
  }
  fence.mutable_earlier_attempts()->Add(attempts.begin(), attempts.end());
}

void MarkLeftoversFenced(State& state, const pb::JobRecord& job) {
  if (state.settings.shared_paths.empty()) return;
  for (const std::string& node : NodesWithLeftovers(state, job.id())) {
    for (pb::Leftover& leftover : *state.nodes.at(node).record.mutable_leftovers()) {
      if (!NeedsFence(leftover, job)) continue;
      leftover.set_fenced(true);
      state.changed_nodes.insert(node);
    }
  }
}

}  // namespace muster::core
