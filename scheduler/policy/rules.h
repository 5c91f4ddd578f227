// What an administrator has said about sharing the cluster. docs/sharing.md explains each key.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/units.h"

namespace muster::policy {

// What a quota counts.
struct Amount {
  int64_t gpus = 0;
  int64_t cpus = 0;
  int64_t jobs = 0;

  Amount operator+(const Amount& other) const {
    return {gpus + other.gpus, cpus + other.cpus, jobs + other.jobs};
  }
  Amount operator-(const Amount& other) const {
    return {gpus - other.gpus, cpus - other.cpus, jobs - other.jobs};
  }
  bool operator==(const Amount&) const = default;
  [[nodiscard]] bool IsWithin(const Amount& limit) const {
    return gpus <= limit.gpus && cpus <= limit.cpus && jobs <= limit.jobs;
  }
  // In GPUs, for fair share. Without any, 16 CPUs count as one.
  [[nodiscard]] double weight() const {
    return gpus > 0 ? static_cast<double>(gpus) : static_cast<double>(cpus) / 16;
  }
};

inline constexpr int64_t kNoLimit = INT32_MAX;
inline constexpr Amount kNoQuota = {kNoLimit, kNoLimit, kNoLimit};

// "8 GPUs": the first part of `limit` that `amount` is over.
std::string DescribeExceeded(const Amount& limit, const Amount& amount);

struct Account {
  double share = 1;
  Amount quota = kNoQuota;
  // Who may use a project. Empty: everyone.
  std::set<std::string> users = {};
};

// By name. "*" stands for each that is not named.
using Accounts = std::map<std::string, Account>;
const Account& AccountOf(const Accounts& accounts, const std::string& name);

struct Queue {
  // Each of these is empty for all.
  std::set<std::string> nodes = {};
  std::string constraint = {};
  std::set<std::string> users = {};
  std::set<std::string> projects = {};
  // 0: none.
  Millis default_time{};
  Millis max_time{};
  int32_t default_priority = 0;
  int32_t max_priority = 0;
  bool preemptible = false;
};

struct Rules {
  // The last two are yardsticks for `muster simulate`.
  enum class Order { kFair, kFifo, kEasy };

  Order order = Order::kFair;
  std::map<std::string, Queue> queues = {{"default", {}}};
  Accounts projects = {};
  Accounts users = {};
  Millis half_life = std::chrono::days(7);
  // Keys of labels, from the narrowest to the widest.
  std::vector<std::string> topology = {"switch", "rack"};
  Millis topology_wait{};
  int64_t keep_cpus_per_gpu = 0;
  Millis max_preemption_grace = std::chrono::minutes(10);
};

// Once some are configured, no others exist but the default one: each new name would be a fresh share.
bool HasProject(const Rules& rules, const std::string& name);

}  // namespace muster::policy
