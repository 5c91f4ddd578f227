// How MPICH's ranks find each other.
#include <sys/socket.h>

#include <random>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/pmi/pmi1.h"
#include "scheduler/policy/step_layout.h"
#include "tests/support.h"

namespace muster::pmi {
namespace {

pb::Step LaidOut(uint32_t nodes, uint32_t tasks, bool cyclic) {
  pb::Step step;
  step.mutable_shape()->set_nodes(nodes);
  step.mutable_shape()->set_tasks(tasks);
  step.mutable_shape()->set_cyclic(cyclic);
  const auto parts = policy::LayOutStep(step.shape(), std::vector<policy::StepCapacity>(nodes, {8, 8, {}}));
  for (const pb::Step::Part& part : parts.value()) *step.add_parts() = part;
  return step;
}

TEST(Pmi1, TheMappingGivesEachRankItsNode) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const uint32_t nodes = 1 + random() % 30;
    const pb::Step step = LaidOut(nodes, nodes + random() % (7 * nodes), random() % 2 == 0);
    const std::string mapping = ProcessMapping(step);
    std::vector<uint64_t> node_of;
    for (const std::string_view stretch : Split(mapping, '(')) {
      const auto numbers = Split(stretch.substr(0, stretch.find(')')), ',');
      for (uint64_t node = 0; numbers.size() == 3 && node < ParseDigits(numbers[1]); ++node)
        node_of.insert(node_of.end(), *ParseDigits(numbers[2]), *ParseDigits(numbers[0]) + node);
    }
    ASSERT_EQ(node_of.size(), step.shape().tasks()) << mapping;
    for (const pb::Step::Part& part : step.parts()) {
      for (const uint32_t rank : part.ranks()) EXPECT_EQ(node_of[rank], part.position()) << mapping;
    }
  }
}

TEST(Pmi1, NoRequestSpoilsWhatWasPublished) {
  const std::vector<std::string> pieces = {
      "cmd=", "get", "put",  "init",   "initack", "barrier_in",           "finalize", "abort",
      " ",    "\n",  "key=", "value=", "pmiid=",  "99999999999999999999", "=",        std::string(1, '\0'),
      "\xff"};
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string requests = "cmd=put kvsname=x key=kept value=a=b\n";
    for (int count = 0; count < 100; ++count)
      requests += pieces[random() % pieces.size()] + (random() % 4 == 0 ? "\ncmd=" : "");
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    const Fd rank(ends[0]);
    Fd server(ends[1]);
    ASSERT_TRUE(WriteAll(rank.get(), requests + "\ncmd=barrier_in\ncmd=get kvsname=x key=kept\n").ok());
    shutdown(rank.get(), SHUT_WR);
    Ranks ranks(LaidOut(1, 1, false), 0);
    Gatherer gatherer("key");
    Pmi1(ranks, gatherer, "x").Serve(server.get());
    server.Close();
    EXPECT_THAT(*ReadAll(rank.get(), 1 << 20),
                testing::EndsWith("cmd=barrier_out\ncmd=get_result rc=0 msg=success value=a=b\n"));
  }
}

}  // namespace
}  // namespace muster::pmi
