// What projects and users hold against their quotas, during one pass.
#pragma once

#include "scheduler/policy/queue_state.h"

namespace muster::policy {

// A job goes before those of a lower tier, and may preempt those of them that allow it.
struct Tier {
  // Else it borrows.
  bool within_quota = true;
  int32_t priority = 0;
  // Else it is preemptible.
  bool firm = true;

  auto operator<=>(const Tier&) const = default;
};

class Quotas {
 public:
  struct QuotaBlock {
    std::string message;
    // The jobs that hold the quota.
    std::vector<const RunningJob*> holders;
    const Group* kept_for = nullptr;
  };

  Quotas(const QueueState& queue_state, Millis now);

  [[nodiscard]] Tier TierOf(const Group& group) const;
  [[nodiscard]] Tier TierOf(const RunningJob& holder) const;
  // What keeps its first job from having `amount` now. Nothing keeps a preemptible one.
  [[nodiscard]] std::optional<QuotaBlock> Check(const Group& group, const Amount& amount) const;
  // The same, by what is held alone.
  [[nodiscard]] bool Allows(const Group& group, const Amount& amount) const;
  // For a job that waits only for nodes: later ones must leave its part of the quota.
  void Promise(const Group& group);
  // For one that Check has barred: later ones may not delay it.
  void Await(const Group& group);

 private:
  struct Book {
    std::string title;
    Amount quota;
    // Of the jobs that are not preemptible, and of all that stay. Both count claims.
    Amount firm = {};
    Amount all = {};
    Amount promised = {};
    const Group* promised_to = nullptr;
    std::vector<const RunningJob*> holders = {};
    // The first job that waits for it, when that should get it, and what is left over then.
    const Group* awaited_by = nullptr;
    Millis awaited_until{};
    Amount spare = {};
  };

  void Open(const AccountKey& account_key);
  // Those of its project and its user that have a quota.
  [[nodiscard]] std::vector<Book*> BooksOf(const AccountKey& account_key) const;
  void FindBorrowers(Book& book);

  const Rules& rules_;
  Millis now_;
  std::map<std::string, std::unique_ptr<Book>> projects_;
  std::map<std::string, std::unique_ptr<Book>> users_;
  std::set<uint64_t> borrowers_;
};

}  // namespace muster::policy
