#include "scheduler/store/store.h"

#include <rocksdb/db.h>

#include "common/net/seal.h"
#include "scheduler/store/rocksdb_database.h"
#include "tests/support.h"

namespace muster::store {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

pb::Record JobNamed(uint64_t id, const std::string& name) {
  pb::Record record;
  record.mutable_job()->set_id(id);
  record.mutable_job()->set_user("user");
  record.mutable_job()->mutable_spec()->set_name(name);
  return record;
}

pb::Record EventOf(uint64_t job, uint64_t ordinal) {
  pb::Record record;
  record.mutable_event()->set_job(job);
  record.mutable_event()->set_ordinal(ordinal);
  record.mutable_event()->mutable_event()->set_sequence(ordinal + 1);
  return record;
}

class StoreTest : public testing::Test {
 protected:
  void Commit(const std::vector<pb::Record>& records) { ASSERT_EQ(Outcome(store_->Commit(records)), "ok"); }

  TempDir dir_;
  TempDir keys_;
  Result<Store> store_ = Store::Open(dir_.path(), keys_.path());
};

TEST_F(StoreTest, ListsJobsByNumberAndFindsTheNewestOfAName) {
  pb::Record finished = JobNamed(255, "a");
  finished.mutable_job()->mutable_ended_at();
  Commit({JobNamed(256, "a"), JobNamed(255, "a"), JobNamed(300, "ab"), JobNamed(9, "a")});
  Commit({finished});
  EXPECT_THAT(*store_->JobIds(9, 2), ElementsAre(255, 256));
  EXPECT_THAT(*store_->UnfinishedJobIds(), ElementsAre(9, 256, 300));
  EXPECT_EQ(store_->NewestJobNamed("user", "a")->id(), 256);
  EXPECT_EQ(store_->NewestJobNamed("other", "a").error().code, ErrorCode::kNotFound);
}

TEST_F(StoreTest, RemovesAllOfAJobAndRemembersToSweep) {
  Commit({JobNamed(1, "a"), JobNamed(2, "a"), EventOf(2, 0)});
  pb::Record removal;
  removal.mutable_removal()->set_job(2);
  removal.mutable_removal()->set_user("user");
  removal.mutable_removal()->set_name("a");
  Commit({EventOf(2, 1), removal});
  EXPECT_FALSE(store_->Job(2).ok());
  EXPECT_TRUE(store_->JobEvents(2)->empty());
  EXPECT_EQ(store_->Events(0, 9)->size(), 2);
  EXPECT_EQ(store_->NewestJobNamed("user", "a")->id(), 1);
  EXPECT_EQ(store_->Removals()->size(), 1);
  pb::Record swept;
  swept.set_swept(2);
  Commit({swept});
  EXPECT_TRUE(store_->Removals()->empty());
}

TEST_F(StoreTest, BoundsTheEventLogs) {
  std::vector<pb::Record> records;
  records.reserve(kKeptEvents + 5);
  for (uint64_t ordinal = 0; ordinal < kKeptEvents + 5; ++ordinal) records.push_back(EventOf(1, ordinal));
  Commit(records);
  EXPECT_EQ(store_->Events(0, 1)->at(0).sequence(), 6);
  const std::vector<pb::Event> history = *store_->JobEvents(1);
  EXPECT_EQ(history.size(), kFirstJobEvents + kLastJobEvents);
  EXPECT_EQ(history.front().sequence(), 1);
  EXPECT_EQ(history.back().sequence(), kKeptEvents + 5);
}

pb::Record ClusterOf(const std::string& id, uint64_t epoch) {
  pb::Record record;
  record.mutable_cluster()->set_id(id);
  record.mutable_cluster()->set_epoch(epoch);
  return record;
}

std::map<std::string, std::string> ContentsOf(const Database& db) {
  std::map<std::string, std::string> contents;
  const Status scanned = db.MakeScan({"", "\xFF"})(
      [&](std::string_view key, std::string_view value) { return contents.emplace(key, value).second; });
  EXPECT_EQ(Outcome(scanned), "ok");
  return contents;
}

// A leader that has founded a cluster, and used a GPU in two commits since its follower got a copy of its
// store.
class CommitLogTest : public testing::Test {
 protected:
  void SetUp() override {
    Commit(ClusterOf("a", 1));
    pb::Commit copy;
    for (const auto& [key, value] : ContentsOf(leader_db_)) Put(copy, key, value);
    ASSERT_TRUE((*follower_db_)->Write(copy).ok());
    follower_ = CommitLog::Open(**follower_db_);
    const auto keep = [this](const pb::Commit& commit) {
      commits_.push_back(commit);
      return Status();
    };
    ASSERT_TRUE(leader_->Lead(1, keep, "leader", {}).ok());
    pb::Record usage;
    usage.mutable_usage()->set_gpu_ms(5);
    for (const pb::Record& record : {usage, usage}) Commit(record);
  }

  void Commit(const pb::Record& record) { ASSERT_EQ(Outcome(leader_->Commit({&record, 1})), "ok"); }

  TempDir dir_;
  std::vector<pb::Commit> commits_;
  Result<std::unique_ptr<Database>> opened_ = OpenRocksDb(dir_.path() + "/leader");
  const Database& leader_db_ = **opened_;
  Result<Store> leader_ = Store::Open(std::move(*opened_), "leader", dir_.path() + "/keys");
  Result<std::unique_ptr<Database>> follower_db_ = OpenRocksDb(dir_.path() + "/follower");
  Result<CommitLog> follower_ = Error{};
};

TEST_F(CommitLogTest, AFollowerEqualsTheLeaderHoweverOftenItGetsACommit) {
  pb::Record dropped;
  dropped.set_events_dropped(true);
  for (const pb::Record& record : {EventOf(0, 0), dropped}) Commit(record);
  for (const int count : {1, 1, 4, 2}) {
    follower_ = CommitLog::Open(**follower_db_);
    ASSERT_EQ(Outcome(follower_->Replay({commits_.begin(), commits_.begin() + count})), "ok");
  }
  EXPECT_EQ(ContentsOf(**follower_db_), ContentsOf(leader_db_));
  EXPECT_EQ(follower_->position().index(), 7);
  EXPECT_TRUE(leader_->Events(0, 9)->empty());
}

TEST_F(CommitLogTest, AFollowerRefusesWhatDoesNotContinueItsHistory) {
  EXPECT_THAT(Outcome(follower_->Replay({commits_[1]})), HasSubstr("commit 5 cannot follow commit 3"));
  pb::Commit other = commits_[0];
  other.mutable_position()->set_epoch(2);
  EXPECT_THAT(Outcome(follower_->Replay({other})), HasSubstr("of epoch 2, not 1"));
  other.mutable_position()->set_cluster("b");
  EXPECT_THAT(Outcome(follower_->Replay({other})), HasSubstr("of cluster b, not a"));
  commits_[0].mutable_position()->set_term(2);
  EXPECT_THAT(Outcome(follower_->Replay(commits_)), HasSubstr("of term 1, which has ended"));
  EXPECT_EQ(follower_->position().index(), 3);
}

TEST_F(CommitLogTest, ACommitThatIsNotReplicatedIsNotWritten) {
  ASSERT_TRUE(leader_->Lead(2, [](const pb::Commit&) { return Invalid("deposed"); }, "leader", {}).ok());
  const pb::Record job = JobNamed(1, "a");
  EXPECT_EQ(Outcome(leader_->Commit({&job, 1})), "deposed");
  EXPECT_FALSE(leader_->Job(1).ok());
}

TEST(Seal, OpensOnlyWhatIsUnchangedWithItsOwnKeyAndContext) {
  const std::string key(net::kSealKeyBytes, 'k');
  const std::string sealed = net::Seal(key, "a secret", "secret/user1");
  EXPECT_EQ(net::Unseal(key, sealed, "secret/user1"), "a secret");
  EXPECT_NE(net::Seal(key, "a secret", "secret/user1"), sealed);
  EXPECT_FALSE(net::Unseal(key, sealed, "secret/user2"));
  EXPECT_FALSE(net::Unseal(std::string(net::kSealKeyBytes, 'x'), sealed, "secret/user1"));
  for (size_t at = 0; at < sealed.size(); ++at) {
    std::string changed = sealed;
    changed[at] ^= 1;
    EXPECT_FALSE(net::Unseal(key, changed, "secret/user1")) << at;
    EXPECT_FALSE(net::Unseal(key, sealed.substr(0, at), "secret/user1")) << at;
  }
}

TEST_F(StoreTest, RefusesANewerFormat) {
  store_ = Error{};
  rocksdb::DB* opened = nullptr;
  ASSERT_TRUE(rocksdb::DB::Open({}, dir_.path(), &opened).ok());
  ASSERT_TRUE(std::unique_ptr<rocksdb::DB>(opened)->Put({}, "format", "4").ok());
  EXPECT_THAT(Outcome(Store::Open(dir_.path(), keys_.path())),
              HasSubstr("has format 4, and this release reads format 3"));
}

}  // namespace
}  // namespace muster::store
