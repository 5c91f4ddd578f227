#include "scheduler/policy/quotas.h"

#include <algorithm>

#include "common/base/format.h"

namespace muster::policy {

Quotas::Quotas(const QueueState& queue_state, Millis now) : rules_(queue_state.rules()), now_(now) {
  if (rules_.projects.empty() && rules_.users.empty()) return;
  const auto add = [](Book& book, const Amount& amount, bool is_firm, bool stays) {
    if (is_firm) book.firm = book.firm + amount;
    if (stays) book.all = book.all + amount;
  };
  for (const auto& [job, holder] : queue_state.holders()) {
    Open(holder.account_key());
    for (Book* book : BooksOf(holder.account_key())) {
      add(*book, holder.amount, !holder.spec->preemptible(), !holder.leaving);
      book->holders.push_back(&holder);
    }
  }
  for (const auto& [id, group] : queue_state.groups()) {
    Open(group.account_key);
    if (!group.claim) continue;
    for (Book* book : BooksOf(group.account_key))
      add(*book, AmountOf(*group.claim), !group.shape->preemptible(), true);
  }
  for (const auto* books : {&users_, &projects_}) {
    for (const auto& [name, book] : *books) FindBorrowers(*book);
  }
}

void Quotas::Open(const AccountKey& account_key) {
  const auto open = [](auto& books, const Accounts& accounts, const char* kind, const std::string& name) {
    const Amount& quota = AccountOf(accounts, name).quota;
    if (quota != kNoQuota && !books.contains(name))
      books[name] = std::make_unique<Book>(Book{Format("{} {}", kind, name), quota});
  };
  open(projects_, rules_.projects, "project", account_key.project);
  open(users_, rules_.users, "user", account_key.user);
}

std::vector<Quotas::Book*> Quotas::BooksOf(const AccountKey& account_key) const {
  std::vector<Book*> books;
  if (const auto found = projects_.find(account_key.project); found != projects_.end())
    books.push_back(found->second.get());
  if (const auto found = users_.find(account_key.user); found != users_.end())
    books.push_back(found->second.get());
  return books;
}

// What is over the quota is held by the jobs that would miss it least.
void Quotas::FindBorrowers(Book& book) {
  if (book.all.IsWithin(book.quota)) return;
  std::ranges::stable_sort(book.holders, {}, [&](const RunningJob* holder) {
    return std::tuple(!borrowers_.contains(holder->job), holder->spec->priority(), holder->LostWork(now_));
  });
  Amount rest = book.all;
  for (const RunningJob* holder : book.holders) {
    const bool helps = rest.jobs > book.quota.jobs || rest.cpus > book.quota.cpus ||
                       (rest.milligpus > book.quota.milligpus && holder->amount.milligpus > 0);
    if (!helps || !holder->spec->preemptible() || holder->leaving) continue;
    borrowers_.insert(holder->job);
    rest = rest - holder->amount;
  }
}

Tier Quotas::TierOf(const Group& group) const {
  const bool firm = !group.shape->preemptible();
  const auto has_room = [&](const Book* book) {
    return (group.claim ? book->all : book->all + group.amount).IsWithin(book->quota);
  };
  return {firm || std::ranges::all_of(BooksOf(group.account_key), has_room), group.shape->priority(), firm};
}

Tier Quotas::TierOf(const RunningJob& holder) const {
  return {!borrowers_.contains(holder.job), holder.spec->priority(), !holder.spec->preemptible()};
}

std::optional<Quotas::QuotaBlock> Quotas::Check(const Group& group, const Amount& amount) const {
  for (const Book* book : BooksOf(group.account_key)) {
    if (book->quota.jobs == 0) return QuotaBlock{book->title + " may run no jobs, as its max_jobs is 0", {}};
    if (group.shape->preemptible()) continue;
    QuotaBlock block;
    if (!amount.IsWithin(book->quota)) {
      return QuotaBlock{Format("it needs more than the {} that {} may have",
                               DescribeExceeded(book->quota, amount), book->title),
                        {}};
    }
    if (!(book->firm + amount).IsWithin(book->quota)) {
      block.message = Format("{} may have only {} at once", book->title,
                             DescribeExceeded(book->quota, book->firm + amount));
    } else if (!(book->firm + book->promised + amount).IsWithin(book->quota) ||
               (book->awaited_by != nullptr && group.EndIfStarted(now_) > book->awaited_until &&
                !amount.IsWithin(book->spare))) {
      block.message = Format("what is left of the quota of {} is kept for a job ahead of it", book->title);
      block.kept_for = book->awaited_by != nullptr ? book->awaited_by : book->promised_to;
    } else {
      continue;
    }
    std::ranges::copy_if(book->holders, std::back_inserter(block.holders),
                         [](const RunningJob* holder) { return !holder->spec->preemptible(); });
    return block;
  }
  return std::nullopt;
}

bool Quotas::Allows(const Group& group, const Amount& amount) const {
  const Amount more = group.claim ? amount - AmountOf(*group.claim) : amount;
  return group.shape->preemptible() || std::ranges::all_of(BooksOf(group.account_key), [&](const Book* book) {
           return (book->firm + more).IsWithin(book->quota);
         });
}

void Quotas::Promise(const Group& group) {
  if (group.shape->preemptible()) return;
  for (Book* book : BooksOf(group.account_key)) {
    book->promised = book->promised + group.amount;
    book->promised_to = &group;
  }
}

void Quotas::Await(const Group& group) {
  const std::vector<Book*> books = BooksOf(group.account_key);
  if (!std::ranges::all_of(books, [&](const Book* book) { return group.amount.IsWithin(book->quota); }))
    return;
  for (Book* book : books) {
    Amount needed = book->firm + book->promised + group.amount;
    if (book->awaited_by != nullptr || needed.IsWithin(book->quota)) continue;
    book->awaited_by = &group;
    book->awaited_until = now_;
    std::ranges::stable_sort(book->holders, {}, &RunningJob::end);
    for (const RunningJob* holder : book->holders) {
      // Nothing is known of a job without a limit, so nobody may count on its end.
      if (needed.IsWithin(book->quota) || holder->end == kNever) break;
      if (holder->spec->preemptible()) continue;
      needed = needed - holder->amount;
      book->awaited_until = holder->end;
    }
    // A job is not kept from what it does not use.
    const Amount left = book->quota - needed;
    book->spare = {std::max<int64_t>(left.milligpus, 0), std::max<int64_t>(left.cpus, 0),
                   std::max<int64_t>(left.jobs, 0)};
  }
}

}  // namespace muster::policy
