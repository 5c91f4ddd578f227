#include "tests/simulator/standby.h"

namespace muster::sim {
namespace {

using replication::SharedLog;

constexpr Millis kPatience{1};

Contents Decrypted(Contents& contents, const std::string& key_dir) {
  store::SealedDatabase db(std::make_unique<MemoryDatabase>(contents));
  Contents plain;
  MUSTER_CHECK(db.LoadKey(key_dir).ok());
  MUSTER_CHECK(db.MakeScan({"", "\xFF"})([&](std::string_view key, std::string_view value) {
                   return plain.emplace(key, value).second;
                 }).ok());
  return plain;
}

}  // namespace

Standby::Standby(Timeline& time, Contents& leader, std::string key_dir)
    : time_(time),
      leader_(leader),
      key_dir_(std::move(key_dir)),
      contents_(leader),
      etcd_([&time](uint32_t count) { return time.OneIn(count); }) {
  const store::Store store = Open(leader_);
  key_ = store.key().bytes;
  followed_ = store.position().index();
  log_ = std::make_unique<SharedLog>(etcd_, key_);
  MUSTER_CHECK(log_->Found({}, followed_, kPatience).ok());
}

store::Store Standby::Open(Contents& contents) const {
  return std::move(
      *store::Store::OpenToFollow(std::make_unique<MemoryDatabase>(contents), "memory", key_dir_));
}

SharedLog::View Standby::CatchUp(Contents& contents) {
  for (store::Store store = Open(contents);;) {
    SharedLog::View view = *log_->Look(store.position().index(), kPatience);
    Expect(!view.is_trimmed, 17, "commit {} was trimmed before the standby had it",
           store.position().index() + 1);
    if (view.commits.empty()) return view;
    const Status replayed = store.Replay(std::move(view.commits));
    Expect(replayed.ok(), 17, "the standby refused a commit: {}",
           replayed.ok() ? "" : replayed.error().message);
  }
}

store::Store Standby::TakeOver(std::function<void()> before_commit) {
  if (time_.OneIn(2)) {
    followed_ = Open(leader_).position().index();
    leader_.swap(contents_);
  }
  const std::unique_ptr<SharedLog> deposed = std::exchange(log_, std::make_unique<SharedLog>(etcd_, key_));
  SharedLog::View view = CatchUp(leader_);
  // A late beat of the last leader makes the first try fail.
  while (!*log_->TakeOver(view, "leader", "disk")) view = CatchUp(leader_);
  Expect(log_->term() == deposed->term() + 1, 17, "term {} follows term {}", log_->term(), deposed->term());
  pb::Commit late;
  late.mutable_position()->set_index(view.head + 1);
  Expect(!deposed->Append(late).ok() && !deposed->Beat().ok() && !deposed->Confirm().ok() &&
             !deposed->Trim(view.head).ok() &&
             !deposed->ChangeLead([](pb::Lead& lead) { lead.set_ended(true); }).ok(),
         17, "the leader of term {} still acts in term {}", deposed->term(), log_->term());
  store::Store store = Open(leader_);
  const auto replicate = [this, before_commit = std::move(before_commit)](const pb::Commit& commit) {
    before_commit();
    return Append(commit);
  };
  MUSTER_CHECK(store.Lead(log_->term(), replicate, "memory", {}).ok());
  return store;
}

Status Standby::Append(const pb::Commit& commit) {
  Expect(commit.position().term() == log_->term(), 17, "a commit of term {} in term {}",
         commit.position().term(), log_->term());
  MUSTER_TRY(log_->Append(commit));
  if (time_.OneIn(32)) followed_ = CatchUp(contents_).head;
  if (time_.OneIn(16)) MUSTER_TRY(log_->Trim(std::min(followed_, commit.position().index() - 1)));
  return time_.OneIn(4) ? log_->Beat() : Status();
}

void Standby::CheckEqual() {
  followed_ = CatchUp(contents_).head;
  const Contents own = Decrypted(contents_, key_dir_);
  const Contents other = Decrypted(leader_, key_dir_);
  const auto [ours, theirs] = std::ranges::mismatch(own, other);
  Expect(ours == own.end() && theirs == other.end(), 17, "the standby differs from the leader in {}",
         ours != own.end() ? ours->first.substr(0, ours->first.find('/')) : "its last keys");
}

}  // namespace muster::sim
