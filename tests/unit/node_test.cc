#include <fcntl.h>

#include <random>

#include "common/base/format.h"
#include "nodeagent/config/config.h"
#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/gpus/cdi.h"
#include "nodeagent/inventory/inventory.h"
#include "nodeagent/launch/ports.h"
#include "tests/support.h"

namespace muster::agent {
namespace {

using testing::HasSubstr;

TEST(Inventory, DividesTheHostAndSimulatesOnlyWhenAsked) {
  pb::GpuListing gpus;
  for (int card = 0; card < 3; ++card) gpus.add_gpus()->mutable_about()->set_uuid(Format("GPU-{}", card));
  const std::vector<Cpu> cpus = {{0, 0}, {1, 0}, {2, 1}, {3, 1}};
  EXPECT_EQ(ChooseResources("n", {}, cpus, gpus).inventory.gpus_size(), 3);
  EXPECT_EQ(ChooseResources("n", {.slot = 1, .slots = 3}, cpus, gpus).inventory.gpus(0).uuid(), "GPU-1");
  EXPECT_THAT(ChooseResources("n", {.gpus = 4}, cpus, gpus).inventory.warnings(0), HasSubstr("only 3 GPUs"));
  const NodeResources mixed =
      ChooseResources("n", {.cpus = 2, .gpus = 2, .slot = 1, .slots = 2, .simulate_gpus = true}, cpus, gpus);
  EXPECT_FALSE(mixed.inventory.gpus(0).simulated());
  EXPECT_TRUE(mixed.inventory.gpus(1).simulated());
  EXPECT_EQ(mixed.cpus.at(0).id, 2);
  EXPECT_TRUE(ChooseResources("n", {.cpus = 5}, cpus, gpus).cpus.empty());
}

TEST(Cdi, GivesOnlyFilesThatExistOrSaysHowToMakeASpec) {
  const TempDir dir;
  constexpr std::string_view kPieces = "/:-,' ={}[]\n";
  int accepted = 0;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    std::string text =
        "kind: nvidia.com/gpu\ndevices:\n- name: '0'\n  containerEdits:\n    deviceNodes: [{path: "
        "/dev/null}]\n"
        "containerEdits:\n  env: [A=b]\n  mounts: [{hostPath: /etc, containerPath: /lib/a, options: [ro]}]\n"
        "  hooks: [{hookName: createContainer, path: /bin/sh, args: [sh]}]\n";
    for (uint32_t edits = seed % 4; edits > 0; --edits)
      text.replace(random() % text.size(), random() % 2, 1, kPieces[random() % kPieces.size()]);
    ASSERT_EQ(Outcome(WriteFile(dir.path() + "/nvidia.yaml", text)), "ok");
    const Result<ContainerEdits> edits = ReadCdiEdits({{"GPU-a", "0"}}, {dir.path()});
    if (!edits.ok()) {
      EXPECT_THAT(Outcome(edits), HasSubstr("nvidia-ctk cdi generate")) << text;
      continue;
    }
    ++accepted;
    for (const auto& [inside, on_host] : edits->devices) EXPECT_TRUE(Exists(on_host)) << text;
    for (const pb::Mount& mount : edits->mounts) EXPECT_TRUE(Exists(mount.source())) << text;
  }
  EXPECT_GE(accepted, 250);
}

TEST(Cpus, AreNearTheGpusAndSharedOnlyForWantOfOthers) {
  using testing::ElementsAre;
  // Two sockets of two cores, whose second threads are numbered from 4.
  const std::vector<Cpu> cpus = {{0, 0}, {4, 0}, {1, 0}, {5, 0}, {2, 1}, {6, 1}, {3, 1}, {7, 1}};
  EXPECT_THAT(ChooseCpus(cpus, {}, {1}, 2), ElementsAre(2, 6));
  EXPECT_THAT(ChooseCpus(cpus, {0, 4}, {0, 1}, 4), ElementsAre(1, 2, 5, 6));
  EXPECT_THAT(ChooseCpus(cpus, {2, 6, 3}, {1}, 2), ElementsAre(0, 7));
  EXPECT_THAT(ChooseCpus(cpus, {}, {}, 2), ElementsAre(3, 7));
  EXPECT_THAT(ChooseCpus(cpus, {0, 1, 2, 3, 4, 5, 6}, {0}, 2), ElementsAre(0, 7));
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

TEST(AgentConfig, GivesAbsoluteMountsAndPlainVariablesOrAnErrorWithItsPlace) {
  const TempDir dir;
  const std::string path = dir.path() + "/agent.yaml";
  constexpr std::string_view kPieces = "/:.,'\" =ro{}[]\n\\";
  int accepted = 0;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    std::string text =
        "env: {A: b, LONGER: 'c d'}\nmounts: [/data/sets, '/nfs/a:/models/b:ro']\n"
        "data_interface: [ib0, ib1]\ndevices: [/dev/fuse]\nfatal_xids: [13, 31]\n";
    for (uint32_t edits = random() % 4; edits > 0; --edits)
      text.replace(random() % text.size(), random() % 2, 1, kPieces[random() % kPieces.size()]);
    ASSERT_EQ(Outcome(WriteFile(path, text)), "ok");
    const Result<Config> config = ReadConfig({path});
    if (!config.ok()) {
      EXPECT_THAT(Outcome(config), HasSubstr(path + ":")) << text;
      continue;
    }
    ++accepted;
    for (const pb::Mount& mount : config->site.mounts()) {
      for (const std::string& end : {mount.source(), mount.target()})
        EXPECT_TRUE(end.starts_with('/') && Normalize(end) == end) << text;
    }
    for (const auto& [name, value] : config->site.env())
      EXPECT_EQ(name.find_first_of("= \n"), std::string::npos) << text;
  }
  EXPECT_GT(accepted, 250);
}

TEST(ReplicaDir, GivesAWholeStatusOrNone) {
  const TempDir parent;
  const supervisor::ReplicaDir dir(parent.path() + "/replica");
  pb::SupervisorPlan plan;
  plan.set_format_version(supervisor::kDirFormatVersion + 1);
  ASSERT_EQ(Outcome(dir.Create(plan)), "ok");
  EXPECT_THAT(Outcome(dir.ReadPlan()), HasSubstr("has format 4"));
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
