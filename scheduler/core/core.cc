#include "scheduler/core/core.h"

#include "jobspec/model/spec.h"
#include "scheduler/core/admission.h"
#include "scheduler/core/arrays.h"
#include "scheduler/core/attempts.h"
#include "scheduler/core/dependencies.h"
#include "scheduler/core/elastic.h"
#include "scheduler/core/gpus.h"
#include "scheduler/core/jobs.h"
#include "scheduler/core/late_logs.h"
#include "scheduler/core/leftovers.h"
#include "scheduler/core/nodes.h"
#include "scheduler/core/orders.h"
#include "scheduler/core/peers.h"
#include "scheduler/core/reboots.h"
#include "scheduler/core/recall.h"
#include "scheduler/core/requests.h"
#include "scheduler/core/reservations.h"
#include "scheduler/core/saves.h"
#include "scheduler/core/spares.h"
#include "scheduler/core/steps.h"
#include "scheduler/core/usage_accounting.h"
#include "scheduler/core/users.h"

namespace muster::core {
namespace {

// To look at this many takes about as long as to enact a decision.
constexpr size_t kNodesPerDecision = 256;
constexpr size_t kGreetedPerSecond = 50;

}  // namespace

Core::Core(Settings settings, Snapshot snapshot, uint64_t seed, Now now)
    : state_{{}, now, std::mt19937_64(seed), policy::Policy(settings.rules), std::move(snapshot.cluster)} {
  state_.settings = std::move(settings);
  for (const pb::UsageRecord& record : snapshot.usage) LoadFromSnapshot(state_, record);
  for (const PastRun& run : snapshot.past_runs) state_.policy.Learn(run.kind, run.run_time);
  for (pb::UserRecord& user : snapshot.users) state_.users.emplace(std::string(user.name()), std::move(user));
  for (const pb::NodeRecord& node : snapshot.former_nodes) state_.former_nodes[node.name()] = node;
  policy::Calendar calendar;
  for (pb::Reservation& reservation : snapshot.reservations) calendar.Add(std::move(reservation));
  if (!calendar.empty()) state_.reservation_check = now.monotonic;
  state_.policy.SetCalendar(std::move(calendar));
  for (pb::NodeRecord& node : snapshot.nodes) LoadFromSnapshot(state_, std::move(node));
  // Give nodes one more second per kGreetedPerSecond nodes to reconnect after a restart.
  state_.node_deadlines.PostponeAll(std::chrono::seconds(state_.nodes.size() / kGreetedPerSecond));
  for (pb::JobRecord& job : snapshot.jobs) LoadFromSnapshot(state_, AddJob(state_, std::move(job)));
  for (const pb::JobRecord& job : snapshot.awaited) state_.untold_ends[job.id()] = {job};
  for (const auto& [name, user] : state_.users) {
    if (user.removed()) ReviewJobsOf(state_, name);
  }
}

Status Core::Apply(Input input, Now now) {
  SetTime(now);
  return std::visit([this](auto& request) { return Handle(state_, std::move(request)); }, input);
}

void Core::Plan(Now now, size_t budget) {
  SetTime(now);
  while (const auto node = state_.node_deadlines.TakeDue(now.monotonic)) {
    OnSilence(state_, state_.nodes.at(*node));
  }
  while (const auto name = state_.roll_calls.TakeDue(now.monotonic)) {
    if (Node& node = state_.nodes.at(*name); AdvanceRollCall(state_, node))
      DeclareDown(state_, node, state_.settings.peer_timeout, ", also to its peers");
  }
  for (const uint64_t array : std::exchange(state_.partly_cancelled, {})) {
    if (FindUnfinished(state_, array) != nullptr) state_.jobs_to_advance.insert(array);
  }
  ReviewSomeJobs(state_);
  InformSomeDependents(state_);
  SendSomeStarts(state_);
  AdvanceJobs();
  while (const auto job = state_.job_deadlines.TakeDue(now.monotonic)) {
    OnDeadline(state_, state_.jobs.at(*job));
  }
  while (const auto job = state_.late_log_deadlines.TakeDue(now.monotonic))
    OnLateLogDeadline(state_, state_.jobs.at(*job));
  while (const auto job = state_.log_deadlines.TakeDue(now.monotonic)) {
    EndAttempt(state_, state_.jobs.at(*job));
  }
  while (const auto job = state_.alarms.TakeDue(now.monotonic)) OnAlarm(state_, state_.jobs.at(*job));
  while (const auto job = state_.growth_checks.TakeDue(now.monotonic))
    OnGrowthCheck(state_, state_.jobs.at(*job));
  while (const auto job = state_.spare_checks.TakeDue(now.monotonic))
    OnSpareCheck(state_, state_.jobs.at(*job));
  while (const auto job = state_.moves.TakeDue(now.monotonic)) OnMoveDue(state_, state_.jobs.at(*job));
  while (const auto node = state_.cleanup_deadlines.TakeDue(now.monotonic)) {
    AbandonStaleLeftovers(state_, state_.nodes.at(*node));
  }
  if (state_.reservation_check <= now.monotonic) CheckReservations(state_);
  AdvanceJobs();
  AdvanceReboots(state_);
  if (!std::exchange(has_planned_, true)) {
    for (const uint64_t job : state_.cluster.first_in_line()) state_.policy.KeepFirst(job);
  }
  while (budget > 0) {
    std::optional<policy::Decision> decision = state_.policy.Next(state_.supply, WallTime(state_));
    if (!decision) break;
    // All others come of a pass over the nodes.
    const bool is_cheap = decision->kind == policy::Decision::Kind::kWait;
    budget -= std::min(budget, is_cheap ? 1 : 1 + state_.nodes.size() / kNodesPerDecision);
    Enact(std::move(*decision));
    AdvanceJobs();
  }
  budget_ran_out_ = budget == 0;
}

Effects Core::TakeEffects() {
  std::vector<pb::Record>& records = state_.effects.records;
  for (const uint64_t id : std::exchange(state_.changed_jobs, {})) {
    const pb::JobRecord& job = state_.jobs.at(id);
    const bool finished = jobspec::IsFinal(job.state());
    if (finished && job.remove_requested()) {
      pb::Removal& removal = *records.emplace_back().mutable_removal();
      removal.set_job(id);
      removal.set_user(job.user());
      removal.set_name(job.spec().name());
      removal.set_files_dir(job.files_dir());
      removal.set_array(job.array());
      removal.set_array_index(job.array_index());
      removal.set_may_be_on_nodes(job.has_kept_files() || job.attempt().number() > 0 || job.held() ||
                                  std::ranges::any_of(job.attempt().replicas(), &pb::Replica::unsaved));
    } else {
      *records.emplace_back().mutable_job() = job;
    }
    finished ? EraseJob(state_, id) : Classify(state_, job);
  }
  for (const std::string& node : std::exchange(state_.changed_nodes, {})) {
    *records.emplace_back().mutable_node() = state_.nodes.at(node).record;
    TellOfGpusOut(state_, state_.nodes.at(node));
  }
  for (auto& [key, request] : std::exchange(state_.requests, {})) {
    *records.emplace_back().mutable_request() = std::move(request);
  }
  const std::vector<uint64_t> first = state_.policy.FirstInLine();
  const bool has_new_line = has_planned_ && !std::ranges::equal(first, state_.cluster.first_in_line());
  if (has_new_line) state_.cluster.mutable_first_in_line()->Assign(first.begin(), first.end());
  if (!records.empty() || has_new_line) {
    state_.cluster.set_uptime_ms(state_.UptimeAt(state_.now.monotonic).count());
    *records.emplace_back().mutable_cluster() = state_.cluster;
  }
  return std::exchange(state_.effects, {});
}

Millis Core::NextWakeup() const {
  if (budget_ran_out_ || !state_.partly_cancelled.empty() || !state_.users_to_review.empty() ||
      !state_.untold_ends.empty() || !state_.unsent_starts.empty())
    return state_.now.monotonic;
  const Millis due = std::min(
      {state_.node_deadlines.Earliest(), state_.cleanup_deadlines.Earliest(), state_.job_deadlines.Earliest(),
       state_.log_deadlines.Earliest(), state_.alarms.Earliest(), state_.growth_checks.Earliest(),
       state_.roll_calls.Earliest(), state_.late_log_deadlines.Earliest(), state_.spare_checks.Earliest(),
       state_.moves.Earliest(), state_.reservation_check});
  // Waking once a heartbeat is how SetTime can tell a stall from a quiet cluster.
  return due == Millis::max() && state_.rebooting.empty()
             ? due
             : std::min(due, state_.now.monotonic + state_.settings.heartbeat());
}

Result<std::optional<uint64_t>> Core::FindEarlierRequest(
    const pb::RequestRecord& request, const std::optional<pb::RequestRecord>& stored) const {
  const auto recent = state_.requests.find(request.key());
  if (recent == state_.requests.end() && !stored) return std::optional<uint64_t>();
  const pb::RequestRecord& earlier = stored ? *stored : recent->second;
  if (earlier.digest() == request.digest()) return std::optional(earlier.job());
  return Error{ErrorCode::kConflict, "that request key was used for a different request",
               "use a new key for each request"};
}

void Core::RememberRequest(pb::RequestRecord request) {
  state_.cluster.set_last_request(state_.cluster.last_request() + 1);
  request.set_sequence(state_.cluster.last_request());
  state_.requests.emplace(std::string(request.key()), std::move(request));
}

// Nobody is late while the scheduler itself does not listen.
void Core::SetTime(Now now) {
  const Millis gap = now.monotonic - state_.now.monotonic;
  const Millis clock_step = Millis((now.wall_micros - state_.now.wall_micros) / 1000) - gap;
  state_.now = now;
  // The time at which a job may begin has perhaps come.
  if (clock_step > std::chrono::seconds(1)) {
    for (const auto& [id, job] : state_.jobs) {
      if (state_.alarms.Has(id)) state_.jobs_to_advance.insert(id);
    }
  }
  if (gap <= 2 * state_.settings.heartbeat()) return;
  state_.node_deadlines.PostponeAll(gap);
  state_.cleanup_deadlines.PostponeAll(gap);
  state_.job_deadlines.PostponeAll(gap);
  state_.log_deadlines.PostponeAll(gap);
  state_.late_log_deadlines.PostponeAll(gap);
}

void Core::AdvanceJobs() {
  // One job's end may be another's turn.
  while (!state_.jobs_to_advance.empty()) {
    for (const uint64_t id : std::exchange(state_.jobs_to_advance, {})) Advance(state_, state_.jobs.at(id));
  }
}

void Core::Enact(policy::Decision decision) {
  using Kind = policy::Decision::Kind;
  pb::JobRecord& job = state_.jobs.at(decision.job);
  if (decision.kind == Kind::kWait) {
    if (job.reason() == decision.wait.reason && job.message() == decision.wait.message) return;
    SetState(job, pb::JobState::PENDING, decision.wait.reason, std::move(decision.wait.message));
    return EmitEvent(state_, job, pb::Event::WAITING, job.message());
  }
  LeaveQueue(state_, job);
  // A met dependency can become unmet without notice: a job of the same name starts, or the clock is set
  // back. And the job of a user who was disabled just now may not have been reviewed yet.
  if (decision.kind == Kind::kDropClaim || !WhyUserMayNotRun(state_, job).empty() ||
      (IsArray(job) ? FindNextElement(state_, job).reason : Dependencies(state_, job).At(0)) !=
          pb::Reason::NONE) {
    return MarkChanged(state_, job);
  }
  if (decision.kind == Kind::kStart) return Start(job, std::move(decision));
  *job.mutable_claim() = std::move(decision.allocation);
  MarkChanged(state_, job);
  Preempt(state_, job, decision.victims);
}

void Core::Start(pb::JobRecord& job, policy::Decision decision) {
  pb::JobRecord& starter = IsArray(job) ? StartNextElement(state_, job) : job;
  DropConditions(state_, starter);
  // Start an elastic job at its least size; Grow adds to it.
  jobspec::ShrinkToLeast(*starter.mutable_spec());
  starter.set_overtook(decision.overtakes);
  AllocateWithSpares(state_, starter, std::move(decision.allocation));
  // Its other elements wait too.
  if (IsArray(job) && std::ranges::any_of(job.spec().roles(), jobspec::IsElastic)) Advance(state_, job);
  Grow(state_, starter);
  BeginAttempt(state_, starter);
}

}  // namespace muster::core
