#include "scheduler/views/queue_forecast.h"

#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "jobspec/model/spec.h"
#include "scheduler/core/users.h"
#include "scheduler/policy/explain.h"
#include "scheduler/policy/suggestions.h"

namespace muster::scheduler {
namespace {

// A forecast of less work is made anew after any change. A costlier one is kept for a millisecond for each
// kWorkPerMilli of its work, which is about twenty times as long as it took.
constexpr int64_t kCheapWork = 30'000;
constexpr int64_t kWorkPerMilli = 150;

Millis WallClock() { return Millis(WallMicros() / 1000); }

// The nodes and the front of the queue, for use on another thread.
struct QueueCopy {
  explicit QueueCopy(const core::State& state, uint64_t with_job = 0)
      : supply(state.supply),
        queue_state(state.policy.queue_state().Detach(policy::kForeseenJobs, with_job, supply)),
        is_partial(queue_state.waiting() < state.policy.queue_state().waiting()) {}

  policy::Supply supply;
  policy::QueueState queue_state;
  bool is_partial;
  Millis now = WallClock();
};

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

bool QueueForecast::IsFresh() const {
  const Millis now = loop_.Now();
  return state_.policy.queue_state().groups().empty() || now < keep_until_ ||
         (version_ == state_.policy.version() && now < stale_at_);
}

void QueueForecast::WhenFresh(Engine::Reader reader) {
  engine_.WhenCommitted([this, reader = std::move(reader)](const Committed& committed) {
    if (IsFresh()) return reader(committed);
    (is_forecasting_ ? late_readers_ : readers_).push_back(reader);
    StartForecast();
  });
}

void QueueForecast::StartForecast() {
  if (std::exchange(is_forecasting_, true)) return;
  const Millis start = loop_.Now();
  const auto foresee = [copy = std::make_shared<const QueueCopy>(state_)] {
    policy::Forecast forecast = policy::Foresee(copy->queue_state, copy->supply, copy->now);
    forecast.is_partial |= copy->is_partial;
    return forecast;
  };
  net::RunOn(forecaster_, loop_, foresee,
             [this, start, version = state_.policy.version()](policy::Forecast forecast) {
               forecast_ = std::move(forecast);
               version_ = version;
               is_forecasting_ = false;
               keep_until_ =
                   forecast_.work < kCheapWork ? start : loop_.Now() + Millis(forecast_.work / kWorkPerMilli);
               stale_at_ = start + std::chrono::seconds(5);
               for (Engine::Reader& reader : std::exchange(readers_, {}))
                 engine_.WhenCommitted(std::move(reader));
               if (late_readers_.empty()) return;
               if (!IsFresh()) {
                 readers_ = std::exchange(late_readers_, {});
                 return StartForecast();
               }
               for (Engine::Reader& reader : std::exchange(late_readers_, {}))
                 engine_.WhenCommitted(std::move(reader));
             });
}

template <typename View>
void QueueForecast::AddStart(uint64_t id, View& view) {
  const auto& starts = forecast_.starts;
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

void QueueForecast::Ask(net::Task question) {
  questions_.push_back(std::move(question));
  if (questions_.size() == 1) loop_.Post(questions_.front());
}

void QueueForecast::NextQuestion() {
  questions_.pop_front();
  if (!questions_.empty()) loop_.Post(questions_.front());
}

void QueueForecast::Test(const std::string& user, const pb::JobSpec& spec,
                         std::function<void(pb::TestJobResponse)> done) {
  pb::TestJobResponse response;
  response.set_number(state_.cluster.last_job() + 1);
  response.set_queue(spec.queue());
  const bool begins_later =
      spec.begin_after_s() > 0 || spec.begin_at().seconds() * 1000 > WallClock().count();
  if (spec.hold() || !spec.dependency().empty() || begins_later) return done(response);
  Ask([this, user, spec, response, done = std::move(done)] {
    const uint64_t id = state_.cluster.last_job() + 1;
    const auto foresee = [id, user, padded = spec.spares() > 0 ? jobspec::WithSpares(spec) : spec,
                          copy = std::make_shared<const QueueCopy>(state_)] {
      const policy::PendingJob job{id, user, &padded, copy->now};
      return policy::Foresee(copy->queue_state, copy->supply, copy->now, &job);
    };
    net::RunOn(
        adviser_, loop_, foresee,
        [this, id, response = response, done](const policy::Forecast& forecast) mutable {
          if (!forecast.allocation.placements().empty())
            *response.mutable_expected_start_at() = ToTimestamp(forecast.starts.at(id).count() * 1000);
          for (const pb::Placement& placement : forecast.allocation.placements()) {
            const auto node = state_.nodes.find(placement.node());
            response.add_nodes(node == state_.nodes.end() ? placement.node() : core::HostOf(node->second));
            response.set_cpus(response.cpus() + placement.cpus());
          }
          done(std::move(response));
          NextQuestion();
        });
  });
}

void QueueForecast::Explain(const pb::Job& job, std::function<void(pb::Explanation)> done) {
  pb::Explanation explanation;
  explanation.set_job(job.id());
  explanation.set_state(job.state());
  explanation.set_reason(job.reason());
  explanation.set_message(job.message());
  *explanation.mutable_findings() = job.findings();
  if (job.has_failure()) *explanation.mutable_failure() = job.failure();
  const uint64_t id = QueuedAs(job);
  if (id == 0) return done(std::move(explanation));
  if (job.has_expected_start_at()) {
    *explanation.mutable_expected_start_at() = job.expected_start_at();
  } else {
    explanation.set_start_note(WhyNoStart(job, id));
  }
  Ask([this, id, job, explanation, done = std::move(done)] {
    if (state_.policy.queue_state().GroupOf(id) == nullptr) {
      done(explanation);
      return NextQuestion();
    }
    const auto explain = [id, explanation, is_own = id == job.number(),
                          person = core::PersonOf(state_, job.user()),
                          copy = std::make_shared<const QueueCopy>(state_, id)] {
      pb::Explanation full = explanation;
      policy::Explain(copy->queue_state, copy->supply, id, copy->now, full);
      if (is_own) policy::Suggest(copy->queue_state, copy->supply, id, person, copy->now, full);
      return full;
    };
    net::RunOn(adviser_, loop_, explain, [this, done](pb::Explanation full) {
      for (pb::Explanation::Blocker& blocker : *full.mutable_blockers()) {
        const auto other = state_.jobs.find(ParseDigits(blocker.job()).value_or(0));
        if (other != state_.jobs.end()) blocker.set_job(core::LabelOf(other->second));
      }
      done(std::move(full));
      NextQuestion();
    });
  });
}

std::string QueueForecast::WhyNoStart(const pb::Job& job, uint64_t queued_as) const {
  if (queued_as != job.number()) return "it waits for its turn in its array";
  if (job.reason() == pb::Reason::WAITING_FOR_NODES) return "it waits for nodes";
  if (forecast_.is_partial) return "it is too far back in the queue to tell";
  return job.reason() == pb::Reason::RESERVATION ? "no gap that it fits is in sight"
                                                 : "it waits for something that has no time limit";
}

}  // namespace muster::scheduler
