#include "scheduler/policy/placement.h"

#include <random>

#include "common/base/format.h"
#include "tests/support.h"

namespace muster::policy {
namespace {

Supply RandomSupply(std::mt19937& random) {
  Supply supply;
  for (uint64_t node = 1 + random() % 6; node > 0; --node) {
    Host& host = supply.hosts[Format("n{}", node)];
    host.standing = random() % 5 == 0 ? Host::Standing::kAway : Host::Standing::kReady;
    host.cpus = host.free_cpus = static_cast<int64_t>(1 + random() % 16);
    host.memory_mib = host.free_memory_mib = static_cast<int64_t>(random() % 16);
    for (uint64_t gpu = random() % 5; gpu > 0; --gpu) {
      host.gpus.push_back({Format("n{}g{}", node, gpu), random() % 2 == 0 ? "A100" : "L4"});
    }
  }
  return supply;
}

pb::JobSpec RandomJob(std::mt19937& random) {
  pb::JobSpec spec;
  for (uint64_t roles = 1 + random() % 3; roles > 0; --roles) {
    pb::RoleSpec& role = *spec.add_roles();
    role.set_replicas(1 + random() % 3);
    role.set_spread(random() % 2 == 0);
    role.set_gpus(random() % 3);
    role.set_cpus(1 + random() % 3);
    role.set_memory_mib(random() % 3);
    if (role.gpus() > 0 && random() % 2 == 0) role.set_gpu_type("a100");
  }
  return spec;
}

// How many of the role's replicas fit, counted without placing any.
int64_t Capacity(const pb::RoleSpec& role, const Supply& supply) {
  int64_t total = 0;
  for (const auto& [name, host] : supply.hosts) {
    const auto usable = [&](const Host::Gpu& gpu) {
      return gpu.free && (role.gpu_type().empty() || gpu.model == "A100");
    };
    int64_t fit = std::min<int64_t>(role.spread() ? 1 : INT32_MAX, host.free_cpus / role.cpus());
    if (role.memory_mib() > 0) {
      fit = std::min(fit, host.free_memory_mib / static_cast<int64_t>(role.memory_mib()));
    }
    if (role.gpus() > 0) fit = std::min(fit, std::ranges::count_if(host.gpus, usable) / role.gpus());
    total += host.standing == Host::Standing::kReady ? fit : 0;
  }
  return total;
}

void CheckAndTake(const pb::RoleSpec& role, const pb::Placement& placement, Host& host) {
  EXPECT_EQ(host.standing, Host::Standing::kReady);
  EXPECT_EQ(placement.cpus(), role.cpus());
  EXPECT_EQ(placement.gpus_size(), role.gpus());
  for (const std::string& uuid : placement.gpus()) {
    const auto gpu = std::ranges::find(host.gpus, uuid, &Host::Gpu::uuid);
    EXPECT_TRUE(gpu != host.gpus.end() && gpu->free && (role.gpu_type().empty() || gpu->model == "A100"));
  }
  host.Take(placement);
  EXPECT_GE(std::min(host.free_cpus, host.free_memory_mib), 0);
}

TEST(Placement, GivesWhatWasAskedForAndNeverMoreThanThereIs) {
  int placed = 0;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Supply supply = RandomSupply(random);
    for (int jobs = 0; jobs < 8; ++jobs) {
      const pb::JobSpec spec = RandomJob(random);
      const auto allocation = Place(spec, supply, Horizon::kNow);
      if (spec.roles_size() == 1) {
        EXPECT_EQ(allocation.has_value(), Capacity(spec.roles(0), supply) >= spec.roles(0).replicas());
      }
      if (!allocation) continue;
      ++placed;
      int position = 0;
      std::set<std::string> spread_over;
      for (const pb::RoleSpec& role : spec.roles()) {
        for (uint32_t index = 0; index < role.replicas(); ++index) {
          const pb::Placement& placement = allocation->placements().at(position++);
          CheckAndTake(role, placement, supply.hosts.at(placement.node()));
          EXPECT_TRUE(!role.spread() || spread_over.insert(placement.node()).second);
        }
      }
      EXPECT_EQ(position, allocation->placements_size());
    }
  }
  EXPECT_GT(placed, 1000);
}

// With a label, which nobody asks for, no node is passed over.
TEST(Placement, PassingOverIdleNodesThatAreAlikeChangesNothing) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Supply plain;
    for (int node = 0; node < 30; ++node) {
      Host& host = plain.hosts[Format("n{}", node)];
      host.standing = Host::Standing::kReady;
      host.cpus = host.free_cpus = 8;
      host.memory_mib = host.free_memory_mib = 16;
      const char* const model = random() % 4 == 0 ? "A100" : "L4";
      for (int gpu = node < 20 ? 4 : 2; gpu > 0; --gpu)
        host.gpus.push_back({Format("n{}g{}", node, gpu), model});
    }
    Supply labelled = plain;
    for (auto& [name, host] : labelled.hosts) host.labels = {{"unused", ""}};
    for (int jobs = 0; jobs < 12; ++jobs) {
      const pb::JobSpec spec = RandomJob(random);
      const pb::Allocation quick = Place(spec, plain, Horizon::kNow).value_or(pb::Allocation());
      ASSERT_EQ(quick.DebugString(),
                Place(spec, labelled, Horizon::kNow).value_or(pb::Allocation()).DebugString());
      for (const pb::Placement& placement : quick.placements()) {
        plain.hosts.at(placement.node()).Take(placement);
        labelled.hosts.at(placement.node()).Take(placement);
      }
    }
  }
}

TEST(Placement, OrdersNodesAsPeopleCount) {
  const std::set<std::string, NaturalOrder> names = {"n10", "n2", "m", "n", "n02"};
  EXPECT_THAT(names, testing::ElementsAre("m", "n", "n2", "n02", "n10"));
}

}  // namespace
}  // namespace muster::policy
