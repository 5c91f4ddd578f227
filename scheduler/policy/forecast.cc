#include "scheduler/policy/forecast.h"

#include <algorithm>
#include <deque>

#include "scheduler/policy/pass.h"

namespace muster::policy {
namespace {

// The limit on Forecast::work.
constexpr int64_t kForecastWork = 300'000;

class Future {
 public:
  Future(const QueueState& real, Supply supply, Millis now, const PendingJob* further)
      : queue_state_(real.Excerpt(kForeseenJobs)), supply_(std::move(supply)), now_(now) {
    // Nobody is promised a spare to borrow.
    supply_.spares.clear();
    for (const auto& [job, holder] : queue_state_.holders()) ExpectEnd(holder);
    forecast_.is_partial = queue_state_.waiting() < real.waiting();
    if (further == nullptr) return;
    further_ = further->job;
    queue_state_.Enqueue(*further);
  }

  Forecast Run() && {
    // Under a reservation that repeats, jobs without a limit would be stopped and started for ever.
    const Millis horizon = queue_state_.calendar().empty() ? kNever : now_ + std::chrono::days(366);
    while (!queue_state_.groups().empty()) {
      if (forecast_.work > kForecastWork) return CutShort();
      forecast_.work += static_cast<int64_t>(supply_.hosts.size() + queue_state_.holders().size() +
                                             queue_state_.groups().size());
      queue_state_.Refresh(supply_, now_);
      const Pass pass(queue_state_, supply_, now_);
      if (const std::optional<Decision>& decision = pass.decision()) {
        Apply(*decision);
        continue;
      }
      NoteReservations(pass);
      pass.SaveHints(queue_state_);
      now_ = NextChange();
      if (now_ >= horizon) break;
      while (!ends_.empty() && ends_.begin()->first == now_) End(ends_.extract(ends_.begin()).value().second);
    }
    return std::move(forecast_);
  }

 private:
  [[nodiscard]] Millis NextChange() const {
    Millis next = ends_.empty() ? kNever : ends_.begin()->first;
    for (const auto& [id, group] : queue_state_.groups()) {
      if (const Millis until = group.TogetherUntil(queue_state_.rules()); until > now_)
        next = std::min(next, until);
      if (group.not_before != kNever)
        next =
            std::min(next, group.not_before > now_ ? group.not_before
                                                   : queue_state_.calendar().NextOpening(*group.shape, now_));
    }
    return next;
  }

  void ExpectEnd(const RunningJob& holder) {
    const Millis end =
        std::min(holder.leaving ? holder.EndsBy(queue_state_.rules(), now_) : holder.ExpectedEnd(now_),
                 queue_state_.GoneBy(holder, now_));
    if (end != kNever) ends_.emplace(std::max(end, now_), holder.job);
  }

  void End(uint64_t job) {
    const auto holder = queue_state_.holders().find(job);
    if (holder == queue_state_.holders().end()) return;
    for (const pb::Allocation* held : {holder->second.allocation, holder->second.spares}) {
      for (const pb::Placement& placement :
           (held != nullptr ? *held : pb::Allocation::default_instance()).placements()) {
        if (!placement.node().empty()) supply_.hosts.at(placement.node()).Give(placement);
      }
    }
    const RunningJob ended = holder->second;
    queue_state_.Release(job, now_);
    // It was stopped for a reservation, and so waits again.
    if (!ended.leaving && queue_state_.calendar().FirstConflict(*ended.spec, *ended.allocation, now_,
                                                                std::min(ended.end, now_ + Millis(1))))
      queue_state_.Enqueue({job, ended.user, ended.spec, ended.started});
  }

  void Apply(const Decision& decision) {
    const Group& group = *queue_state_.GroupOf(decision.job);
    const pb::JobSpec* spec = specs_.emplace_back(group.shape).get();
    PendingJob rest{decision.job, group.account_key.user, spec, group.submitted(),
                    group.line.begin()->second};
    queue_state_.Dequeue(decision.job);
    for (const uint64_t victim : decision.victims) End(victim);
    if (decision.kind == Decision::Kind::kStart) {
      const pb::Allocation& allocation = allocations_.emplace_back(decision.allocation);
      for (const pb::Placement& placement : allocation.placements())
        supply_.hosts.at(placement.node()).Take(placement);
      // An array's elements each need an id.
      const uint64_t id = rest.count == 1 ? decision.job : UINT64_MAX - allocations_.size();
      RunningJobInput running{id, rest.user, spec, &allocation, now_, now_, now_};
      running.overtook = decision.overtakes;
      queue_state_.Hold(running, now_);
      ExpectEnd(queue_state_.holders().at(id));
      forecast_.starts.try_emplace(decision.job, now_);
      if (decision.job == further_) forecast_.allocation = allocation;
      --rest.count;
    }
    if (rest.count > 0) queue_state_.Enqueue(rest);
  }

  void NoteReservations(const Pass& pass) {
    reserved_.clear();
    for (const Reservation& reservation : pass.reservations()) {
      if (!reservation.awaited.empty() &&
          std::ranges::count(reservation.awaited, kNever, &RunningJob::end) == 0)
        reserved_.emplace(reservation.group->first(), reservation.until);
    }
  }

  Forecast CutShort() {
    forecast_.starts.merge(reserved_);
    forecast_.is_partial = true;
    return std::move(forecast_);
  }

  QueueState queue_state_;
  Supply supply_;
  Millis now_;
  uint64_t further_ = 0;
  std::set<std::pair<Millis, uint64_t>> ends_;
  // Owns the specs and allocations that the simulated running jobs point to.
  std::vector<std::shared_ptr<const pb::JobSpec>> specs_;
  std::deque<pb::Allocation> allocations_;
  std::map<uint64_t, Millis> reserved_;
  Forecast forecast_;
};

}  // namespace

Forecast Foresee(const QueueState& real, Supply supply, Millis now, const PendingJob* further) {
  return Future(real, std::move(supply), now, further).Run();
}

}  // namespace muster::policy
