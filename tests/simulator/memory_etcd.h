// A model of etcd. As after a timeout, it may run a transaction twice, and once more much later.
#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "scheduler/replication/etcd.h"

namespace muster::sim {

class MemoryEtcd final : public replication::Etcd {
 public:
  // `one_in(n)` decides on each repeat.
  explicit MemoryEtcd(std::function<bool(uint32_t)> one_in) : one_in_(std::move(one_in)) {}

  Result<pb::EtcdAnswer> Run(const Transaction& transaction, Millis /*patience*/) override {
    if (answers_left_ == 0) return Error{ErrorCode::kUnavailable, "no answer"};
    --answers_left_;
    if (!late_.empty() && one_in_(8)) {
      Apply(late_.back());
      late_.pop_back();
    }
    if (one_in_(16)) late_.push_back(transaction);
    if (one_in_(8)) Apply(transaction);
    return Apply(transaction);
  }

  Status Compact(int64_t /*revision*/) override { return {}; }

  // After this many more transactions, it stops answering.
  void FailAfter(uint64_t count) { answers_left_ = count; }
  [[nodiscard]] const std::map<std::string, pb::EtcdAnswer::Entry>& entries() const { return entries_; }

 private:
  pb::EtcdAnswer Apply(const Transaction& transaction) {
    pb::EtcdAnswer answer;
    answer.set_succeeded(std::ranges::all_of(transaction.conditions, [&](const Condition& condition) {
      const auto found = entries_.find(condition.key);
      if (found == entries_.end()) return !condition.value && condition.revision == 0;
      return condition.value ? found->second.value() == *condition.value
                             : found->second.mod_revision() == condition.revision;
    }));
    ++revision_;
    for (const auto& [kind, key, value_or_end, limit] :
         answer.succeeded() ? transaction.then : transaction.otherwise) {
      auto& found = *answer.add_responses()->mutable_response_range()->mutable_kvs();
      if (kind == Operation::Kind::kPut) {
        pb::EtcdAnswer::Entry& entry = entries_[key];
        entry.set_key(key);
        entry.set_value(value_or_end);
        entry.set_mod_revision(revision_);
        continue;
      }
      const auto end = value_or_end.empty() ? entries_.upper_bound(key) : entries_.lower_bound(value_or_end);
      for (auto at = entries_.lower_bound(key);
           at != end && (limit == 0 || std::cmp_less(found.size(), limit));) {
        if (kind == Operation::Kind::kGet) *found.Add() = at->second;
        at = kind == Operation::Kind::kDelete ? entries_.erase(at) : std::next(at);
      }
    }
    answer.mutable_header()->set_revision(revision_);
    return answer;
  }

  std::function<bool(uint32_t)> one_in_;
  std::map<std::string, pb::EtcdAnswer::Entry> entries_;
  std::vector<Transaction> late_;
  int64_t revision_ = 0;
  uint64_t answers_left_ = UINT64_MAX;
};

}  // namespace muster::sim
