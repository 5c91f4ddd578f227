#include "tests/simulator/follower.h"

namespace muster::sim {

void Follower::Ship(const pb::Commit& commit) {
  const uint64_t earlier_epoch = std::exchange(epoch_, commit.position().epoch());
  if (earlier_epoch != 0 && earlier_epoch != epoch_) {
    Expect(!log_->Replay(commit).ok(), 17, "the follower took a commit from after a restore");
    return StartFrom(leader_);
  }
  shipped_.push_back(commit.SerializeAsString());
  if (time_.OneIn(8)) ReplayUntil(replayed_ + time_.Pick(shipped_.size() - replayed_ + 1));
}

void Follower::CheckEqual() {
  ReplayUntil(shipped_.size());
  const auto [own, other] = std::ranges::mismatch(contents_, leader_);
  Expect(own == contents_.end() && other == leader_.end(), 17, "the follower differs from the leader in {}",
         own != contents_.end() ? own->first.substr(0, own->first.find('/')) : "its last keys");
}

void Follower::StartFrom(Contents copy) {
  contents_ = std::move(copy);
  log_ = *store::CommitLog::Open(db_, {});
  shipped_.clear();
  replayed_ = 0;
}

// Each time is like a restart of the follower, after which the leader sends a few commits again.
void Follower::ReplayUntil(size_t count) {
  log_ = *store::CommitLog::Open(db_, {});
  for (replayed_ -= std::min<size_t>(replayed_, time_.Pick(4)); replayed_ < count; ++replayed_) {
    pb::Commit commit;
    MUSTER_CHECK(commit.ParseFromString(shipped_[replayed_]));
    const Status replayed = log_->Replay(commit);
    Expect(replayed.ok(), 17, "the follower refused a commit: {}",
           replayed.ok() ? "" : replayed.error().message);
  }
}

}  // namespace muster::sim
