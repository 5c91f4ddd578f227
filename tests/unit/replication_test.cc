#include <random>

#include "common/net/seal.h"
#include "scheduler/config/shared_config.h"
#include "scheduler/replication/file_copies.h"
#include "scheduler/replication/file_walk.h"
#include "scheduler/replication/joining.h"
#include "scheduler/replication/shared_log.h"
#include "scheduler/store/commit_log.h"
#include "tests/simulator/memory_etcd.h"
#include "tests/support.h"

namespace muster::replication {
namespace {

using testing::HasSubstr;

constexpr Millis kPatience{1};

class SharedLogTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(first_.Found({}, 10, kPatience).ok());
    Lead(first_, "a");
  }

  static void Lead(SharedLog& log, const std::string& name) {
    while (!*log.TakeOver(*log.Look(std::nullopt, kPatience), name, "disk")) {
    }
  }

  // Its bytes do not compress.
  pb::Commit CommitOf(uint64_t index, size_t bytes) {
    std::string value(bytes, '\0');
    for (char& byte : value) byte = static_cast<char>(random_());
    pb::Commit commit;
    commit.mutable_position()->set_index(index);
    store::Put(commit, "name/a secret's name", value);
    return commit;
  }

  std::vector<std::string> ReadAfter(uint64_t index) {
    std::vector<std::string> commits;
    for (auto view = second_.Look(index, kPatience); !view->commits.empty();
         view = second_.Look(index, kPatience)) {
      for (const pb::Commit& commit : view->commits) commits.push_back(commit.SerializeAsString());
      index += view->commits.size();
    }
    return commits;
  }

  // NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp)
  std::mt19937 random_{1};
  sim::MemoryEtcd etcd_{[this](uint32_t count) { return random_() % count == 0; }};
  const std::string key_ = std::string(net::kSealKeyBytes, 'k');
  SharedLog first_{etcd_, key_};
  SharedLog second_{etcd_, key_};
};

TEST_F(SharedLogTest, CommitsOfAnySizeComeBackWholeAndEtcdSeesNothingOfThem) {
  std::vector<std::string> appended;
  for (uint64_t index = 11; index < 80; ++index) {
    const pb::Commit commit = CommitOf(index, index == 40      ? 4'000'000
                                              : index % 5 == 0 ? random_() % 400'000
                                                               : 9);
    ASSERT_EQ(Outcome(first_.Append(commit)), "ok");
    appended.push_back(commit.SerializeAsString());
  }
  EXPECT_TRUE(ReadAfter(10) == appended);
  for (const auto& [key, entry] : etcd_.entries()) EXPECT_EQ(entry.value().find("secret"), std::string::npos);
}

TEST_F(SharedLogTest, ThePiecesOfAnUnfinishedCommitAreNeverRead) {
  etcd_.FailAfter(3);
  EXPECT_EQ(Outcome(first_.Append(CommitOf(11, 1'000'000))), "no answer");
  etcd_.FailAfter(UINT64_MAX);
  EXPECT_TRUE(ReadAfter(10).empty());
  Lead(second_, "b");
  const pb::Commit commit = CommitOf(11, 9);
  ASSERT_EQ(Outcome(second_.Append(commit)), "ok");
  EXPECT_THAT(Outcome(first_.Append(CommitOf(12, 9))), HasSubstr("has taken over"));
  EXPECT_THAT(ReadAfter(10), testing::ElementsAre(commit.SerializeAsString()));
}

TEST_F(SharedLogTest, AStandbyDoesNotTakeOverOnWhatItSawBeforeAWrite) {
  const std::vector<std::function<Status()>> writes = {
      [&] { return first_.Beat(); }, [&] { return first_.Append(CommitOf(11, 9)).ok() ? Status() : Error(); },
      [&] { return first_.ChangeLead([](pb::Lead& lead) { (*lead.mutable_in_sync())["c"] = "disk"; }); }};
  for (const auto& write : writes) {
    const SharedLog::View seen = *second_.Look(std::nullopt, kPatience);
    ASSERT_TRUE(write().ok());
    EXPECT_FALSE(*second_.TakeOver(seen, "b", "disk"));
  }
  EXPECT_EQ(Outcome(first_.Confirm()), "ok");
}

TEST_F(SharedLogTest, ALateRepeatPutsNoStandbyBackInSync) {
  for (int round = 0; round < 200; ++round) {
    ASSERT_TRUE(first_.ChangeLead([](pb::Lead& lead) { (*lead.mutable_in_sync())["b"] = "disk"; }).ok());
    ASSERT_TRUE(first_.ChangeLead([](pb::Lead& lead) { lead.mutable_in_sync()->erase("b"); }).ok());
    ASSERT_FALSE(second_.Look(std::nullopt, kPatience)->lead.in_sync().contains("b"));
  }
}

TEST_F(SharedLogTest, AStandbyLearnsThatWhatItNeedsIsTrimmedOrUnderAnotherKey) {
  for (const uint64_t index : {11, 12, 13}) ASSERT_TRUE(first_.Append(CommitOf(index, 9)).ok());
  ASSERT_TRUE(first_.Trim(12).ok());
  EXPECT_TRUE(second_.Look(11, kPatience)->is_trimmed);
  EXPECT_EQ(ReadAfter(12).size(), 1);
  EXPECT_THAT(Outcome(SharedLog(etcd_, std::string(net::kSealKeyBytes, 'x')).Look(12, kPatience)),
              HasSubstr("does not open commit 13"));
}

Config ConfigIn(const std::string& dir, const std::string& more = "") {
  MUSTER_CHECK(MakeDirs(dir + "/logs").ok() && MakeDirs(dir + "/blobs").ok());
  MUSTER_CHECK(WriteFile(dir + "/config.yaml", Format("state_dir: {}\n{}", dir, more)).ok());
  return *scheduler::ReadConfig({dir + "/config.yaml"});
}

TEST(FileCopies, TakeNoPathOutsideTheLogsAndBlobs) {
  const TempDir dir;
  const Config config = ConfigIn(dir.path());
  FileCopies copies(config);
  const std::string blob(64, 'a');
  for (const std::string& path : std::vector<std::string>{
           "", "logs", "blobs", "blobs/user1", "/etc/passwd", "store/CURRENT", "logs/../keys",
           "logs/1/../../keys", "logs/1/..", "blobs/../" + blob, "blobs/.unused/" + blob, "blobs//" + blob,
           "logs/1/0-a-0-0.log/x", "logs/01/0-a-0-0.log"}) {
    pb::LeaderRequest request;
    request.add_files()->set_path(path);
    EXPECT_THAT(Outcome(copies.Apply(request.files())), HasSubstr("no copy is kept")) << path;
  }
  for (const std::string& path :
       std::vector<std::string>{"logs/1", "logs/1/metrics", "logs/1/0-a-0-0.log", "blobs/.stores",
                                "blobs/.on-nodes/7", "blobs/@project/" + blob})
    EXPECT_TRUE(IsMirrored(path)) << path;
}

TEST(FileWalk, GoesInTheOrderThatComparisonsExpect) {
  const TempDir dir;
  const std::string blob(64, 'a');
  const std::vector<std::string> paths = {"blobs/.on-nodes/1", "blobs/.stores",  "blobs/a/" + blob,
                                          "blobs/a-b/" + blob, "logs/1/metrics", "logs/10/0-a-0-0.log",
                                          "logs/2/0-a-0-0.log"};
  for (const std::string& path : paths) {
    ASSERT_TRUE(MakeDirs(DirName(Resolve(dir.path(), path))).ok());
    ASSERT_TRUE(WriteFile(Resolve(dir.path(), path), "x").ok());
  }
  std::vector<std::string> walked;
  for (FileWalk walk(dir.path()); const auto file = walk.Next();) walked.push_back(file->path());
  EXPECT_EQ(walked, paths);
  EXPECT_TRUE(std::ranges::is_sorted(walked, ComesBefore));
}

TEST(SharedConfig, TheStoredOneCountsUntilAHostsFilesAreEdited) {
  const TempDir dir;
  const auto first =
      scheduler::ChooseConfig(ConfigIn(dir.path() + "/a", "admins: [user1]"), store::NoSuchKey(), true);
  const pb::ConfigRecord stored = first->record.value();
  const Config stale = ConfigIn(dir.path() + "/b", "admins: [user2]");
  ASSERT_TRUE(scheduler::NoteFilesLoaded(stale).ok());
  for (const bool has_standbys : {true, false}) {
    const auto chosen = scheduler::ChooseConfig(stale, stored, has_standbys);
    EXPECT_THAT(chosen->config.access.admins, testing::ElementsAre("user1"));
    EXPECT_EQ(chosen->config.state_dir, stale.state_dir);
    EXPECT_FALSE(chosen->record);
  }
  const auto edited = scheduler::ChooseConfig(ConfigIn(dir.path() + "/b", "admins: [user3]"), stored, true);
  EXPECT_THAT(edited->config.access.admins, testing::ElementsAre("user3"));
  EXPECT_TRUE(edited->record);
}

TEST(Members, MustBeAbleToOutvoteALoss) {
  const auto check = [](const std::string& roles) {
    pb::InviteMembersRequest request;
    for (const char role : roles) {
      pb::Member& member = *request.add_members();
      member.set_name(Format("m{}", request.members_size()));
      member.set_address(Format("10.0.0.{}", role == 'd' ? 1 : request.members_size()));
      member.set_port(net::kDefaultPort);
      member.set_witness(role == 'w');
    }
    return Outcome(CheckMembers(request.members(), "m1"));
  };
  for (const char* roles : {"ssw", "sss", "sssww"}) EXPECT_EQ(check(roles), "ok");
  EXPECT_THAT(check("ss"), HasSubstr("two members alone"));
  EXPECT_THAT(check("ssww"), HasSubstr("3 or 5 members"));
  EXPECT_THAT(check("sww"), HasSubstr("witnesses alone"));
  EXPECT_THAT(check("wss"), HasSubstr("the leader must be"));
  EXPECT_THAT(check("ssd"), HasSubstr("two members would listen on 10.0.0.1:7460"));
}

}  // namespace
}  // namespace muster::replication
