#include "client/doctor/findings.h"
#include "client/host/config_edit.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "scheduler/store/rocksdb_database.h"
#include "scheduler/store/store.h"
#include "tests/support.h"

namespace muster {
namespace {

TEST(Versions, GoByTheirNumbers) {
  EXPECT_TRUE(CompareVersions("0.10.0", "0.9.1") > 0);
  EXPECT_TRUE(CompareVersions("4.3.1", "4.3") > 0);
  EXPECT_TRUE(CompareVersions("1.2.3", "1.2.3") == 0);
}

class UpgradeTest : public testing::Test {
 protected:
  void SetUp() override {
    auto old = OpenOld(Dir());
    pb::Record record;
    record.mutable_job()->set_id(7);
    ASSERT_EQ(Outcome(old->Commit({&record, 1})), "ok");
  }

  [[nodiscard]] std::string Dir() const { return temp_.path() + "/store"; }
  [[nodiscard]] std::string Backups() const { return temp_.path() + "/backups"; }
  static Result<store::Store> OpenOld(const std::string& dir) {
    return store::Store::Open(dir, DirName(dir) + "/keys", {.release = "1.0", .migrations = {}});
  }
  Result<store::Store> OpenNext(const std::string& backups, const Status& outcome = {}) {
    const auto migrate = [&](const store::Database&, pb::Commit&) {
      ++migrations_;
      return outcome;
    };
    return store::Store::Open(Dir(), temp_.path() + "/keys",
                              {.release = "2.0", .backup_dir = backups, .migrations = {migrate}});
  }

  TempDir temp_;
  int migrations_ = 0;
};

TEST_F(UpgradeTest, MigratesOnceAndLeavesABackupThatTheOldReleaseReads) {
  EXPECT_EQ(OpenNext(Backups())->Job(7)->id(), 7);
  EXPECT_EQ(Outcome(OpenNext(Backups())), "ok");
  EXPECT_EQ(migrations_, 1);
  EXPECT_THAT(Outcome(OpenOld(Dir())), testing::HasSubstr("has format 2"));
  ASSERT_EQ(Outcome(store::UnpackBackup(Backups(), 1, Dir() + "-old")), "ok");
  EXPECT_EQ(OpenOld(Dir() + "-old")->Job(7)->id(), 7);
}

TEST_F(UpgradeTest, MigratesNothingWithoutABackup) {
  EXPECT_THAT(Outcome(OpenNext("/dev/null/backups")), testing::HasSubstr("cannot be backed up"));
  EXPECT_EQ(migrations_, 0);
}

TEST_F(UpgradeTest, AFailedMigrationLeavesTheOldFormat) {
  EXPECT_THAT(Outcome(OpenNext(Backups(), Invalid("odd record"))),
              testing::HasSubstr("from format 1: odd record"));
  EXPECT_EQ(OpenOld(Dir())->Job(7)->id(), 7);
}

TEST(ConfigEdits, KeepTheRestOfTheText) {
  const TempDir dir;
  const std::string path = dir.path() + "/c.yaml";
  ASSERT_TRUE(
      WriteFile(path, "# Ours.\nadmins:\n  - a\n  - b\nkeep_jobs: 5  # few\n#listen: 0.0.0.0:7460\n").ok());
  auto config = host::ConfigText::Load(path, "");
  ASSERT_EQ(Outcome(config->SetList("admins", {"a", "b"})), "ok");
  EXPECT_FALSE(config->changed());
  ASSERT_EQ(Outcome(config->SetList("admins", {"@staff", "b: c"})), "ok");
  ASSERT_EQ(Outcome(config->Set("listen", "10.0.0.1:1")), "ok");
  EXPECT_THAT(config->Get("admins"), testing::ElementsAre("@staff", "b: c"));
  EXPECT_THAT(config->Get("listen"), testing::ElementsAre("10.0.0.1:1"));
  EXPECT_THAT(config->text(),
              testing::AllOf(testing::StartsWith("# Ours.\n"), testing::HasSubstr("keep_jobs: 5  # few\n")));
}

doctor::Evidence HealthyNodes() {
  doctor::Evidence evidence;
  evidence.cluster.set_version(std::string(kVersion));
  for (const std::string number : {"1", "2", "3"}) {
    pb::Node& node = evidence.nodes.emplace_back();
    node.set_name("n" + number);
    node.set_address("10.0.0." + number);
    node.set_state(pb::NodeState::READY);
    node.set_version(std::string(kVersion));
    node.set_cpus(8);
    node.set_confined(true);
    pb::ProbeResult& probe = evidence.exams[node.name()];
    probe.set_driver("580.1");
    probe.set_podman("4.3.1");
    probe.set_has_user_namespaces(true);
    probe.add_host_addresses(node.address());
    probe.mutable_ephemeral_ports()->set_first(32768);
  }
  return evidence;
}

TEST(Doctor, NamesTheOddNodeAndJoinsLikeFindings) {
  doctor::Evidence evidence = HealthyNodes();
  EXPECT_EQ(doctor::Diagnose(evidence).findings_size(), 0);
  evidence.exams["n1"].set_driver("570.2");
  evidence.exams["n2"].set_clock_offset_ms(-90'000);
  evidence.exams["n3"].add_disks()->set_free_mib(10);
  for (const char* node : {"n1", "n3"}) evidence.exams[node].set_low_memlock_bytes(65536);
  std::vector<std::string> found;
  const pb::Diagnosis diagnosis = doctor::Diagnose(evidence);
  for (const pb::Symptom& finding : diagnosis.findings()) {
    found.push_back(finding.check() + " " + Join(finding.nodes(), ","));
    EXPECT_FALSE(finding.fix().empty());
  }
  EXPECT_THAT(found, testing::ElementsAre("disk n3", "driver n1", "memlock n1,n3", "clock n2"));
}

}  // namespace
}  // namespace muster
