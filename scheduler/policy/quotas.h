// What projects and users hold against their quotas, during one pass.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// A job's rank class. A job goes before the jobs of lower tiers, and may preempt those that are preemptible.
struct Tier {
  // False if the job is over a quota, and so borrows idle resources.
  bool within_quota = true;
  int32_t priority = 0;
  // False if the job is preemptible.
  bool firm = true;

  auto operator<=>(const Tier&) const = default;
};

class Quotas {
 public:
  // Why a quota keeps a job from starting.
  struct QuotaBlock {
    std::string message;
    // The jobs that hold the quota.
    std::vector<const RunningJob*> holders;
    // The group ahead in the queue that the rest of the quota is kept for, or null.
    const Group* kept_for = nullptr;
  };

  Quotas(const QueueState& queue_state, Millis now);

  [[nodiscard]] Tier TierOf(const Group& group) const;
  [[nodiscard]] Tier TierOf(const RunningJob& holder) const;
  // What keeps the group's oldest job from taking `amount` now, if anything. Only a max_jobs of 0 blocks a
  // preemptible job.
  [[nodiscard]] std::optional<QuotaBlock> Check(const Group& group, const Amount& amount) const;
  // Whether the quotas allow `amount`, counting only what is held or claimed, and not Promise or Await.
  [[nodiscard]] bool Allows(const Group& group, const Amount& amount) const;
  // Call for a job that waits only for nodes: later jobs in this pass must leave it its part of the quota.
  void Promise(const Group& group);
  // Call for a job that Check has blocked: later jobs in this pass may not take quota that would delay it.
  void Await(const Group& group);

 private:
  // The use of one project's or one user's quota.
  struct Book {
    std::string title;
    Amount quota;
    // `firm` sums the jobs that are not preemptible, and `all` the jobs that are not leaving. Both count
    // claims.
    Amount firm = {};
    Amount all = {};
    Amount promised = {};
    const Group* promised_to = nullptr;
    std::vector<const RunningJob*> holders = {};
    // The first group that waits for this quota, when it should get the quota, and how much is left over
    // then.
    const Group* awaited_by = nullptr;
    Millis awaited_until{};
    Amount spare = {};
  };

  void Open(const AccountKey& account_key);
  // The books of the account's project and user, for each of the two that has a quota.
  [[nodiscard]] std::vector<Book*> BooksOf(const AccountKey& account_key) const;
  void FindBorrowers(Book& book);

  const Rules& rules_;
  Millis now_;
  std::map<std::string, std::unique_ptr<Book>> projects_;
  std::map<std::string, std::unique_ptr<Book>> users_;
  std::set<uint64_t> borrowers_;
};

}  // namespace muster::policy
