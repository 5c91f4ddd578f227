#include <set>

#include "common/format.h"
#include "jobspec/model/spec.h"
#include "scheduler/policy/placement.h"
#include "scheduler/policy/policy.h"
#include "scheduler/policy/shortfall.h"

namespace muster::policy {
namespace {

class FirstCome : public Policy {
 public:
  void Enqueue(uint64_t job, const pb::JobSpec& spec) override {
    const Ticket ticket{-int64_t{spec.priority()}, job, &spec};
    if (!tickets_.emplace(job, ticket).second) return;
    queue_.insert(ticket);
    untold_.insert(ticket);
  }

  void Dequeue(uint64_t job) override {
    const auto entry = tickets_.extract(job);
    if (entry.empty()) return;
    for (std::set<Ticket>* set : {&queue_, &parked_, &untold_}) set->erase(entry.mapped());
    if (blocked_job_ == job) blocked_job_ = 0;
  }

  std::optional<Decision> Next(const Supply& supply) override {
    if (std::exchange(hosts_version_, supply.hosts_version) != supply.hosts_version) {
      untold_.insert(parked_.begin(), parked_.end());
      queue_.merge(parked_);
    }
    if (queue_.empty()) return std::nullopt;
    const Ticket head = *queue_.begin();
    if (head.job != blocked_job_ || supply.room_version != blocked_version_) return TryHead(head, supply);
    if (untold_.empty()) return std::nullopt;
    const Ticket behind = untold_.extract(untold_.begin()).value();
    if (!Place(*behind.spec, supply, Horizon::kWhenIdle)) return Park(behind, supply);
    return Decision{
        .job = behind.job, .reason = pb::Reason::PRIORITY, .message = "waiting behind other jobs"};
  }

 private:
  struct Ticket {
    int64_t rank;
    uint64_t job;
    const pb::JobSpec* spec;

    bool operator<(const Ticket& other) const {
      return std::tie(rank, job) < std::tie(other.rank, other.job);
    }
  };

  Decision TryHead(const Ticket& head, const Supply& supply) {
    untold_.erase(head);
    if (auto allocation = Place(*head.spec, supply, Horizon::kNow)) {
      Dequeue(head.job);
      return {.job = head.job, .allocation = std::move(allocation)};
    }
    if (!Place(*head.spec, supply, Horizon::kWhenIdle)) return Park(head, supply);
    if (blocked_job_ != 0 && blocked_job_ != head.job) untold_.insert(tickets_.at(blocked_job_));
    blocked_job_ = head.job;
    blocked_version_ = supply.room_version;
    return {.job = head.job,
            .reason = pb::Reason::RESOURCES,
            .message = Format("first in line for {}", jobspec::DescribeRequest(*head.spec))};
  }

  Decision Park(const Ticket& ticket, const Supply& supply) {
    parked_.insert(queue_.extract(ticket));
    if (blocked_job_ == ticket.job) blocked_job_ = 0;
    const bool fits_with_all = Place(*ticket.spec, supply, Horizon::kEver).has_value();
    return {.job = ticket.job,
            .reason = pb::Reason::WAITING_FOR_NODES,
            .message = fits_with_all
                           ? "it needs a node or GPU that is out of service; `muster nodes` says why"
                           : ExplainShortfall(*ticket.spec, supply).message};
  }

  std::map<uint64_t, Ticket> tickets_;
  std::set<Ticket> queue_;
  // They would not fit on the idle cluster.
  std::set<Ticket> parked_;
  // In the queue, and yet to hear why they wait.
  std::set<Ticket> untold_;
  uint64_t hosts_version_ = 0;
  // The head when it last did not fit, or 0.
  uint64_t blocked_job_ = 0;
  uint64_t blocked_version_ = 0;
};

}  // namespace

std::unique_ptr<Policy> FirstComeFirstServed() { return std::make_unique<FirstCome>(); }

}  // namespace muster::policy
