#include "scheduler/policy/explain.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/hostlist.h"
#include "scheduler/policy/pass.h"

namespace muster::policy {
namespace {

constexpr int kMaxBlockers = 20;
constexpr int kShownRivals = 5;

void AddHolders(std::vector<const RunningJob*> holders, const std::string& why, pb::Explanation& into) {
  // Those that end last matter most.
  std::ranges::stable_sort(holders, std::greater(), &RunningJob::end);
  for (const RunningJob* holder : holders) {
    if (into.blockers_size() >= kMaxBlockers) {
      into.set_more_blockers(into.more_blockers() + 1);
      continue;
    }
    pb::Explanation::Blocker& blocker = *into.add_blockers();
    blocker.set_job(std::to_string(holder->job));
    blocker.set_user(holder->user);
    blocker.set_gpus(holder->amount.gpus());
    blocker.set_why(holder->leaving ? "is stopping"
                                    : why + (holder->spec->preemptible() ? "; preemptible" : ""));
    blocker.set_running(true);
    blocker.set_stopping(holder->leaving);
    if (holder->end != kNever && !holder->leaving)
      *blocker.mutable_ends_by() = ToTimestamp(holder->end.count() * 1000);
  }
}

void AddRival(const Group& group, const std::string& why, pb::Explanation& into) {
  pb::Explanation::Blocker& blocker = *into.add_blockers();
  blocker.set_job(std::to_string(group.first()));
  blocker.set_user(group.account_key.user);
  blocker.set_gpus(group.amount.gpus());
  blocker.set_why(why);
}

std::string WhyAhead(const QueueEntry& rival, const QueueEntry& own) {
  if (rival.tier.within_quota != own.tier.within_quota)
    return "is within its quota, and this job would borrow";
  if (rival.tier.priority != own.tier.priority) return "has a higher priority";
  if (rival.tier.firm != own.tier.firm) return "is not preemptible";
  if (rival.group->pinned_first) return "has had nodes kept free for it";
  if (rival.overtakes != nullptr) return "is expected to be much shorter";
  if (rival.is_overdue && !own.is_newcomer) return "has waited longest";
  if ((rival.is_newcomer && !own.is_newcomer) || rival.usage < own.usage) {
    return rival.group->account_key.project == own.group->account_key.project
               ? "is of a user who has had less of their share"
               : "is of a project that has had less of its share";
  }
  return "has waited longer";
}

void AddRivals(const Pass& pass, const Group& group, uint64_t job, pb::Explanation& into) {
  const auto own = std::ranges::find(pass.line(), &group, &QueueEntry::group);
  if (own == pass.line().end()) return;
  for (auto rival = pass.line().begin(); rival != own && into.blockers_size() < kShownRivals; ++rival) {
    if (!pass.quota_blocked().contains(rival->group) && pass.ReservationOf(group) == nullptr &&
        !pass.quota_blocked().contains(&group))
      AddRival(*rival->group, WhyAhead(*rival, *own), into);
  }
  if (group.first() != job) AddRival(group, "asks for the same, and has waited longer", into);
}

void AddBlockers(const QueueState& queue_state, const Pass& pass, const Group& group, uint64_t job,
                 pb::Explanation& into) {
  if (pass.WaitOf(group).reason != pb::Reason::RESERVATION) AddRivals(pass, group, job, into);

  if (const auto block = pass.quota_blocked().find(&group); block != pass.quota_blocked().end()) {
    if (block->second.kept_for != nullptr)
      AddRival(*block->second.kept_for, "is ahead, and needs the quota", into);
    return AddHolders(block->second.holders, "holds part of the quota", into);
  }
  if (const Reservation* own = pass.ReservationOf(group))
    return AddHolders(own->awaited, "runs on the nodes that are kept for it", into);
  if (group.claim) {
    const NodeAllocations claim = ToNodeAllocations(*group.claim, pass.unclaimed());
    return AddHolders(LeaversOn(queue_state, claim), "", into);
  }
  if (group.shortfall.empty() && pass.WaitOf(group).reason != pb::Reason::RESERVATION &&
      !pass.reservations().empty()) {
    const Reservation& first = pass.reservations().front();
    AddHolders(first.awaited, "runs where the first in line is to start", into);
  }
}

std::pair<std::string, std::string> CauseOf(Refusal refusal, const pb::JobSpec& spec,
                                            const pb::RoleSpec& role) {
  switch (refusal) {
    case Refusal::kQueue:
      return {"QUEUE", "not in queue " + spec.queue()};
    case Refusal::kNodeList:
      return {"NODELIST", "ruled out by --nodelist or --exclude"};
    case Refusal::kCache:
      return {"CACHE", "with too small a cache for its data"};
    case Refusal::kConstraint:
      return {"CONSTRAINT", "without the constraint " + Quoted(role.constraint())};
    case Refusal::kGpuType:
      if (role.gpu_share() > 0) return {"GPU_TYPE", "without such a GPU that may be shared"};
      return {"GPU_TYPE",
              "without " + Count(role.gpus(), role.gpu_type().empty() ? "GPU" : role.gpu_type() + " GPU")};
    case Refusal::kReserved:
      return {"RESERVED", ""};
    case Refusal::kClosed:
      return {"OUT_OF_SERVICE", "down, drained or not connected"};
    case Refusal::kExclusive:
      return {"EXCLUSIVE", role.exclusive() ? "not empty" : "held by an exclusive job"};
    case Refusal::kGpus:
      if (role.gpu_share() > 0) return {"GPUS", Format("no GPU with {} of it free", role.gpu_share())};
      return {"GPUS", role.gpus() == 1 ? "no GPU free" : Format("fewer than {} GPUs free", role.gpus())};
    case Refusal::kCpus:
      return {"CPUS", "too few CPUs free"};
    case Refusal::kMemory:
      return {"MEMORY", "too little memory free"};
    case Refusal::kNone:
      break;
  }
  return {"FREE", "room for a replica"};
}

void AddNodes(const Pass& pass, const Group& group, const Supply& supply, pb::Explanation& into) {
  const FreeMap free = SnapshotFree(supply, Horizon::kNow);
  const FreeMap open = pass.OpenTo(group);
  const Demand& demand = pass.DemandOf(group);
  for (int index = 0; index < group.shape->roles_size(); ++index) {
    const pb::RoleSpec& role = group.shape->roles(index);
    std::map<std::pair<std::string, std::string>, std::vector<std::string>> by_cause;
    for (size_t at = 0; at < free.size(); ++at) {
      const Refusal refusal = demand.FitIn(index, at, free[at]).refusal;
      auto cause = CauseOf(refusal, *group.shape, role);
      if (refusal == Refusal::kReserved) {
        const pb::Reservation& reservation = *demand.fences()[at].cause;
        cause.second = (reservation.name() == group.shape->reservation() ? "not now in " : "set aside for ") +
                       TitleOf(reservation);
      }
      if (refusal == Refusal::kNone && !group.claim && demand.FitIn(index, at, open[at]).replicas == 0)
        cause = {"KEPT", "room, but kept for a job ahead"};
      by_cause[cause].push_back(*free[at].name);
    }
    for (const auto& [cause, names] : by_cause) {
      pb::Explanation::Nodes& nodes = *into.add_nodes();
      nodes.set_role(role.name());
      nodes.set_cause(cause.first);
      nodes.set_text(cause.second);
      nodes.set_count(static_cast<uint32_t>(names.size()));
      nodes.set_names(CompressHostList(names));
    }
  }
}

}  // namespace

void Explain(const QueueState& real, const Supply& supply, uint64_t job, Millis now, pb::Explanation& into) {
  QueueState queue_state = real.Excerpt(0);
  queue_state.Refresh(supply, now);
  const Group& group = *queue_state.GroupOf(real.GroupOf(job)->first());
  const Pass pass(queue_state, supply, now);
  // Else things are about to change.
  if (!pass.decision()) AddBlockers(queue_state, pass, group, job, into);
  AddNodes(pass, group, supply, into);
}

}  // namespace muster::policy
