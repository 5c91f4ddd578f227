#include <fcntl.h>

#include "common/format.h"
#include "nodeagent/inventory/inventory.h"
#include "nodeagent/launch/ports.h"
#include "nodeagent/supervisor/replica_dir.h"
#include "tests/support.h"

namespace muster::agent {
namespace {

using testing::HasSubstr;

TEST(Inventory, DividesTheDriversGpusAndSimulatesOnlyWhenAsked) {
  const TempDir driver;
  for (const int bus : {1, 2, 3}) {
    const std::string dir = Format("{}/0000:0{}:00.0", driver.path(), bus);
    ASSERT_TRUE(MakeDirs(dir).ok());
    ASSERT_TRUE(WriteFile(dir + "/information",
                          Format("Model: \t\t NVIDIA L4\nIRQ:   \t\t 11\nGPU UUID: \t GPU-{}\n", bus))
                    .ok());
  }
  const std::vector<pb::Gpu> gpus = ListGpus(driver.path());
  EXPECT_EQ(TakeInventory("n", {}, gpus)->gpus_size(), 3);
  EXPECT_EQ(TakeInventory("n", {.slot = 1, .slots = 3}, gpus)->gpus(0).uuid(), "GPU-2");
  EXPECT_THAT(Outcome(TakeInventory("n", {.gpus = 4}, gpus)), HasSubstr("only 3 GPUs"));
  const pb::Inventory mixed =
      *TakeInventory("n", {.gpus = 2, .slot = 1, .slots = 2, .simulate_gpus = true}, gpus);
  EXPECT_EQ(mixed.gpus(0).model(), "NVIDIA L4");
  EXPECT_FALSE(mixed.gpus(0).simulated());
  EXPECT_TRUE(mixed.gpus(1).simulated());
}

TEST(Ports, AreNotGivenOutTwiceEvenByAnotherAgent) {
  Ports one({}, 0);
  auto first = one.Reserve();
  const uint16_t number = first->number;
  Ports other({number, number}, 0);
  EXPECT_THAT(Outcome(other.Reserve()), HasSubstr("no port"));
  first->reservation.Close();
  EXPECT_NE(one.Reserve()->number, number);
  EXPECT_EQ(other.Reserve()->number, number);
}

TEST(ReplicaDir, GivesAWholeStatusOrNone) {
  const TempDir parent;
  const supervisor::ReplicaDir dir(parent.path() + "/replica");
  pb::SupervisorPlan plan;
  plan.set_format_version(supervisor::kDirFormatVersion + 1);
  ASSERT_EQ(Outcome(dir.Create(plan)), "ok");
  EXPECT_THAT(Outcome(dir.ReadPlan()), HasSubstr("has format 2"));
  EXPECT_FALSE(dir.ReadStatus().ok());
  pb::ReplicaStatus status;
  status.set_error("some words");
  ASSERT_EQ(Outcome(dir.WriteStatus(status)), "ok");
  EXPECT_EQ(dir.ReadStatus()->error(), "some words");
  ASSERT_TRUE(WriteAt(Open(dir.path() + "/status", O_WRONLY)->get(), 12, "X").ok());
  EXPECT_FALSE(dir.ReadStatus().ok());
}

}  // namespace
}  // namespace muster::agent
