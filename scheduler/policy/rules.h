// What an administrator has said about sharing the cluster. docs/sharing.md explains each key.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/units.h"
#include "jobspec/model/gpus.h"

namespace muster::policy {

// What a quota counts.
struct Amount {
  // In thousandths of a GPU.
  int64_t milligpus = 0;
  int64_t cpus = 0;
  int64_t jobs = 0;

  Amount operator+(const Amount& other) const {
    return {milligpus + other.milligpus, cpus + other.cpus, jobs + other.jobs};
  }
  Amount operator-(const Amount& other) const {
    return {milligpus - other.milligpus, cpus - other.cpus, jobs - other.jobs};
  }
  bool operator==(const Amount&) const = default;
  [[nodiscard]] bool IsWithin(const Amount& limit) const {
    return milligpus <= limit.milligpus && cpus <= limit.cpus && jobs <= limit.jobs;
  }
  [[nodiscard]] double gpus() const { return jobspec::InGpus(milligpus); }
  // The amount in GPUs, for fair share. If the amount has no GPUs, 16 CPUs count as one GPU.
  [[nodiscard]] double weight() const { return milligpus > 0 ? gpus() : static_cast<double>(cpus) / 16; }
};

inline constexpr int64_t kNoLimit = int64_t{1} << 50;
inline constexpr Amount kNoQuota = {kNoLimit, kNoLimit, kNoLimit};

// Names the first part of `limit` that `amount` exceeds, such as "8 GPUs".
std::string DescribeExceeded(const Amount& limit, const Amount& amount);

// The fair share and the quota of one project or one user.
struct Account {
  double share = 1;
  Amount quota = kNoQuota;
  // Who may use a project: users, and groups as "@NAME". Empty: everyone.
  std::set<std::string> users = {};
  // The project of a user's jobs that name none.
  std::string default_project = {};
};

// By name. The entry "*" applies to every name that has no entry of its own.
using Accounts = std::map<std::string, Account>;
const Account& AccountOf(const Accounts& accounts, const std::string& name);

struct Queue {
  // Which nodes the queue has, and who may use it. An empty field does not restrict anything.
  std::set<std::string> nodes = {};
  std::string constraint = {};
  std::set<std::string> users = {};
  std::set<std::string> projects = {};
  // The default and the greatest time limit. 0 means none.
  Millis default_time{};
  Millis max_time{};
  int32_t default_priority = 0;
  int32_t max_priority = 0;
  bool preemptible = false;
};

struct Rules {
  // kFifo and kEasy (EASY backfill) are baselines for `muster simulate` to compare with.
  enum class Order { kFair, kFifo, kEasy };

  Order order = Order::kFair;
  std::map<std::string, Queue> queues = {{"default", {}}};
  Accounts projects = {};
  Accounts users = {};
  // The time after which past usage counts half for fair share.
  Millis half_life = std::chrono::days(7);
  // The part of the nodes that jobs may hold which have overtaken longer ones. 0 lets no job overtake.
  double short_job_share = 0.125;
  // Whether a job is expected to run as long as earlier ones like it, and not to its time limit.
  bool learn_run_times = true;
  // Node label keys, from the narrowest domain to the widest.
  std::vector<std::string> topology = {"nvlink", "switch", "rack"};
  // How long after its submission a gang holds out for a single topology domain.
  Millis topology_wait{};
  // The CPUs that a job without GPUs must leave free for each free GPU of a node.
  int64_t keep_cpus_per_gpu = 0;
  // How many of Slurm's shards make a GPU.
  uint32_t shards_per_gpu = jobspec::kDefaultShardsPerGpu;
  Millis max_preemption_grace = std::chrono::minutes(10);
};

// Whether jobs may name this project. Once projects are configured, and "*" is not among them, only they and
// "default" exist: otherwise each new name would get a fresh share.
bool HasProject(const Rules& rules, const std::string& name);

}  // namespace muster::policy
