#include "scheduler/core/usage_accounting.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"

namespace muster::core {
namespace {

Millis ToWallTime(const Timestamp& time) { return Millis(ToMicros(time) / 1000); }

pb::UsageRecord EmptyRecord(const policy::AccountKey& account_key, Millis when) {
  pb::UsageRecord record;
  record.set_hour(when / std::chrono::hours(1));
  record.set_user(account_key.user);
  record.set_project(account_key.project);
  return record;
}

}  // namespace

void JoinQueue(State& state, pb::JobRecord& job) {
  if (std::ranges::any_of(job.spec().roles(), jobspec::IsElastic)) {
    jobspec::ShrinkToLeast(*job.mutable_spec());
    state.changed_jobs.insert(job.id());
  }
  uint32_t count = 1;
  if (IsArray(job)) {
    const auto unstarted =
        static_cast<uint32_t>(std::ranges::count(job.elements(), jobspec::element::kUnstarted));
    const uint32_t limit = ArrayOf(state, job).limit;
    count = std::clamp(unstarted, 1U, limit > 0 ? limit : UINT32_MAX);
  }
  // A job that has lost a node does not wait for spares too.
  std::optional<pb::JobSpec> padded;
  if (job.spec().spares() > 0 && !job.has_failure()) padded = jobspec::WithSpares(job.spec());
  state.policy.Enqueue({job.id(), job.user(), padded ? &*padded : &job.spec(), ToWallTime(job.submitted_at()),
                        count, job.has_claim() ? &job.claim() : nullptr});
}

void LeaveQueue(State& state, pb::JobRecord& job) {
  state.policy.Dequeue(job.id());
  if (job.has_claim()) state.changed_jobs.insert(job.id());
  job.clear_claim();
}

void ReportRunning(State& state, const pb::JobRecord& job) {
  const pb::Attempt& attempt = job.attempt();
  const bool is_live = attempt.phase() != pb::Attempt::ENDED;
  const Millis since = ToWallTime(job.held_since());
  const Millis started =
      is_live && !attempt.steps().empty() ? ToWallTime(attempt.steps(0).started_at()) : since;
  const bool leaving = job.cancel_requested() || job.preemptor() != 0 ||
                       (is_live && attempt.stop_reason() == pb::Reason::REQUEUED);
  state.policy.Hold({job.id(), job.user(), &job.spec(), &job.allocation(), since, started,
                     std::max(started, ToWallTime(job.checkpointed_at())), leaving, &job.spares(),
                     policy::SizeOf(job.lent()), job.overtook()},
                    WallTime(state));
}

std::optional<PastRun> PastRunOf(const pb::JobRecord& job) {
  const bool ran_its_course =
      job.state() == pb::JobState::SUCCEEDED || job.reason() == pb::Reason::TIME_LIMIT;
  // A later attempt has done only a part of the work.
  if (!ran_its_course || job.attempt().number() > 0 || job.attempt().steps().empty()) return std::nullopt;
  return PastRun{policy::RunTimes::KeysOf(job.user(), job.spec()),
                 ToWallTime(job.ended_at()) - ToWallTime(job.attempt().steps(0).started_at())};
}

Unsettled UnsettledOf(const pb::JobRecord& job) {
  // Borrowers pay for what they use of its spares.
  return {{job.spec().project(), job.user()},
          policy::AmountOf(job.allocation()) + policy::SizeOf(job.spares()) - policy::SizeOf(job.lent()),
          ToWallTime(job.held_since())};
}

std::vector<pb::UsageRecord> ToRecords(const Unsettled& held, Millis until) {
  // A clock that was wrong by decades must not make a record for each hour of them.
  constexpr Millis kLongest = std::chrono::days(3660);
  std::vector<pb::UsageRecord> records;
  for (Millis from = std::max(held.since, until - kLongest); from < until;) {
    const Millis to =
        std::min<Millis>(std::chrono::floor<std::chrono::hours>(from) + std::chrono::hours(1), until);
    pb::UsageRecord& record = records.emplace_back(EmptyRecord(held.account_key, from));
    record.set_gpu_ms(held.amount.milligpus * (to - from).count() / jobspec::kWholeGpu);
    record.set_cpu_ms(held.amount.cpus * (to - from).count());
    record.set_weighted_ms(held.amount.weight() * static_cast<double>((to - from).count()));
    from = to;
  }
  return records;
}

void SettleUsage(State& state, pb::JobRecord& job) {
  for (pb::UsageRecord& record : ToRecords(UnsettledOf(job), WallTime(state)))
    *state.effects.records.emplace_back().mutable_usage() = std::move(record);
  *job.mutable_held_since() = ToTimestamp(state.now.wall_micros);
}

void CountStart(State& state, const pb::JobRecord& job) {
  pb::UsageRecord& record = *state.effects.records.emplace_back().mutable_usage();
  record = EmptyRecord({job.spec().project(), job.user()}, WallTime(state));
  record.set_jobs(1);
}

void LoadFromSnapshot(State& state, const pb::UsageRecord& record) {
  state.policy.Charge({record.project(), record.user()}, record.weighted_ms() / 1000,
                      std::chrono::hours(record.hour()) + std::chrono::minutes(30), WallTime(state));
}

}  // namespace muster::core
