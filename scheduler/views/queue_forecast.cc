#include "scheduler/views/queue_forecast.h"

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/users.h"
#include "scheduler/policy/explain.h"
#include "scheduler/policy/suggestions.h"

namespace muster::scheduler {
namespace {

constexpr Millis kCheap = std::chrono::milliseconds(10);

Millis WallClock() { return Millis(WallMicros() / 1000); }

}  // namespace

template <typename Job>
uint64_t QueueForecast::QueuedAs(const Job& job, uint64_t id, uint64_t array) const {
  const policy::QueueState& queue_state = state_.policy.queue_state();
  if (job.state() != pb::JobState::PENDING) return 0;
  if (queue_state.GroupOf(id) != nullptr) return id;
  return job.reason() != pb::Reason::HELD && queue_state.GroupOf(array) != nullptr ? array : 0;
}

uint64_t QueueForecast::QueuedAs(const pb::Job& job) const {
  return QueuedAs(job, job.number(), ParseDigits(job.array_id()).value_or(0));
}

// However often people ask, it takes no more than a twentieth of the scheduler's time.
const policy::Forecast& QueueForecast::Foresee() {
  const Millis start = net::MonotonicNow();
  if (start < keep_until_ || (version_ == state_.policy.version() && start < stale_at_)) return forecast_;
  forecast_ = policy::Foresee(state_.policy.queue_state(), state_.supply, WallClock());
  version_ = state_.policy.version();
  const Millis cost = net::MonotonicNow() - start;
  keep_until_ = cost < kCheap ? start : start + 20 * cost;
  stale_at_ = start + std::chrono::seconds(5);
  return forecast_;
}

template <typename View>
void QueueForecast::AddStart(uint64_t id, View& view) {
  const auto& starts = Foresee().starts;
  if (const auto start = starts.find(id); start != starts.end())
    *view.mutable_expected_start_at() = ToTimestamp(start->second.count() * 1000);
}

void QueueForecast::Annotate(pb::Job& job) {
  const uint64_t id = QueuedAs(job);
  if (id == 0) return;
  if (const policy::Wait& wait = state_.policy.WhyWaits(id); wait.reason != pb::Reason::NONE) {
    job.set_reason(wait.reason);
    job.set_message(wait.message);
  }
  if (id == job.number()) AddStart(id, job);
}

void QueueForecast::Annotate(const pb::JobRecord& job, pb::JobLine& line) {
  const uint64_t id = QueuedAs(job, job.id(), job.array());
  if (id == 0) return;
  if (const auto reason = state_.policy.WhyWaits(id).reason; reason != pb::Reason::NONE)
    line.set_reason(reason);
  if (id == job.id()) AddStart(id, line);
}

pb::TestJobResponse QueueForecast::Test(const std::string& user, const pb::JobSpec& spec) {
  pb::TestJobResponse response;
  response.set_number(state_.cluster.last_job() + 1);
  response.set_queue(spec.queue());
  const Millis start = net::MonotonicNow();
  const bool begins_later =
      spec.begin_after_s() > 0 || spec.begin_at().seconds() * 1000 > WallClock().count();
  if (spec.hold() || !spec.dependency().empty() || begins_later || start < next_test_at_) return response;
  const pb::JobSpec padded = spec.spares() > 0 ? jobspec::WithSpares(spec) : spec;
  const policy::PendingJob job{response.number(), user, &padded, WallClock()};
  const policy::Forecast forecast =
      policy::Foresee(state_.policy.queue_state(), state_.supply, WallClock(), &job);
  if (const Millis cost = net::MonotonicNow() - start; cost >= kCheap) next_test_at_ = start + 20 * cost;
  if (forecast.allocation.placements().empty()) return response;
  *response.mutable_expected_start_at() = ToTimestamp(forecast.starts.at(job.job).count() * 1000);
  for (const pb::Placement& placement : forecast.allocation.placements()) {
    response.add_nodes(core::HostOf(state_.nodes.at(placement.node())));
    response.set_cpus(response.cpus() + placement.cpus());
  }
  return response;
}

pb::Explanation QueueForecast::Explain(const pb::Job& job) {
  pb::Explanation explanation;
  explanation.set_job(job.id());
  explanation.set_state(job.state());
  explanation.set_reason(job.reason());
  explanation.set_message(job.message());
  *explanation.mutable_findings() = job.findings();
  if (job.has_failure()) *explanation.mutable_failure() = job.failure();
  const uint64_t id = QueuedAs(job);
  if (id == 0) return explanation;
  policy::Explain(state_.policy.queue_state(), state_.supply, id, WallClock(), explanation);
  if (id == job.number())
    policy::Suggest(state_.policy.queue_state(), state_.supply, id, core::PersonOf(state_, job.user()),
                    WallClock(), explanation);
  for (pb::Explanation::Blocker& blocker : *explanation.mutable_blockers())
    blocker.set_job(core::LabelOf(state_.jobs.at(ParseDigits(blocker.job()).value_or(0))));
  if (job.has_expected_start_at()) {
    *explanation.mutable_expected_start_at() = job.expected_start_at();
  } else if (id != job.number()) {
    explanation.set_start_note("it waits for its turn in its array");
  } else if (job.reason() == pb::Reason::WAITING_FOR_NODES) {
    explanation.set_start_note("it waits for nodes");
  } else if (job.reason() == pb::Reason::RESERVATION && !Foresee().is_partial) {
    explanation.set_start_note("no gap that it fits is in sight");
  } else {
    explanation.set_start_note(Foresee().is_partial ? "it is too far back in the queue to tell"
                                                    : "it waits for something that has no time limit");
  }
  return explanation;
}

}  // namespace muster::scheduler
