#include "scheduler/policy/shortfall.h"

#include <algorithm>
#include <set>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "scheduler/policy/placement.h"

namespace muster::policy {
namespace {

constexpr const char* kOrWait = "--wait-for-nodes queues it until such nodes join";

struct Largest {
  int64_t cpus = 0;
  int64_t memory_mib = 0;
  int64_t gpus = 0;
  bool has_sharable = false;
  std::set<std::string> models;
};

Largest FindLargest(const Supply& supply, const std::string& gpu_type) {
  Largest largest;
  for (const auto& [name, host] : supply.hosts) {
    largest.cpus = std::max(largest.cpus, host.cpus);
    largest.memory_mib = std::max(largest.memory_mib, host.memory_mib);
    int64_t matching = 0;
    for (const Host::Gpu& gpu : host.gpus) {
      largest.models.insert(gpu.model);
      matching += IsOfType(host, gpu, gpu_type) ? 1 : 0;
      largest.has_sharable |= gpu.sharable && IsOfType(host, gpu, gpu_type);
    }
    largest.gpus = std::max(largest.gpus, matching);
  }
  return largest;
}

bool FitsAlone(const pb::RoleSpec& role, const Supply& supply) {
  pb::JobSpec spec;
  *spec.add_roles() = role;
  return Place(spec, supply, Horizon::kEver).has_value();
}

// Another split of the same GPUs, or the same replicas on shared nodes.
std::string Alternative(pb::RoleSpec role, const Supply& supply, int64_t most_gpus) {
  const uint32_t replicas = role.replicas();
  const uint32_t total = role.gpu_share() > 0 ? 0 : replicas * role.gpus();
  pb::RoleSpec split = role;
  split.set_spread(true);
  for (auto each = static_cast<uint32_t>(std::min<int64_t>(most_gpus, total)); each > 0; --each) {
    split.set_gpus(each);
    split.set_replicas(total / each);
    if (total % each != 0 || !FitsAlone(split, supply)) continue;
    return Format("for the same {}, use --nodes {} --gpus {}{}", Count(total, "GPU"), split.replicas(),
                  role.gpu_type().empty() ? "" : role.gpu_type() + ":", each);
  }
  role.set_spread(false);
  if (FitsAlone(role, supply)) return Format("with --replicas {} they share nodes", replicas);
  return Format("`muster nodes` shows what there is; {}", kOrWait);
}

uint32_t MostReplicas(pb::RoleSpec role, const Supply& supply) {
  uint32_t fits = 0;
  for (uint32_t step = jobspec::kMaxReplicas; step > 0; step /= 2) {
    role.set_replicas(fits + step);
    if (FitsAlone(role, supply)) fits += step;
  }
  return fits;
}

std::string WhatIsShort(const pb::RoleSpec& role, const Supply& supply, const Largest& largest) {
  const auto per_node = [](const std::string& needed, const std::string& present) {
    return Format("needs {} per node, and the largest node has {}", needed, present);
  };
  if (role.gpus() > 0 && largest.models.empty()) return "needs GPUs, and no node has any";
  if (role.gpus() > 0 && largest.gpus == 0 && role.gpu_type().empty()) {
    return "needs whole GPUs, and the nodes have only MIG devices, which go by type: " +
           Join(largest.models, ", ");
  }
  if (role.gpus() > 0 && largest.gpus == 0) {
    return Format("needs GPUs of type {}, and the nodes have {}", Quoted(role.gpu_type()),
                  Join(largest.models, ", "));
  }
  if (role.gpus() > largest.gpus) return per_node(Count(role.gpus(), "GPU"), std::to_string(largest.gpus));
  if (role.cpus() > largest.cpus) return per_node(Count(role.cpus(), "CPU"), std::to_string(largest.cpus));
  if (std::cmp_greater(role.memory_mib(), largest.memory_mib)) {
    return per_node(FormatMebibytes(role.memory_mib()) + " of memory", FormatMebibytes(largest.memory_mib));
  }
  const auto has_make = [&](bool is_amd) {
    return std::ranges::any_of(supply.hosts, [&](const auto& entry) {
      return !entry.second.gpus.empty() && entry.second.is_amd == is_amd;
    });
  };
  return Format("needs {} with {}, and the cluster has room for {}{}",
                Count(role.replicas(), role.spread() ? "node" : "replica"), jobspec::DescribeNeeds(role),
                MostReplicas(role, supply),
                role.gpus() > 0 && has_make(true) && has_make(false) ? " on GPUs of one make" : "");
}

Supply AllowedNodes(const pb::JobSpec& spec, const pb::RoleSpec& role, const Queue& queue, Supply supply) {
  const bool only_listed = std::cmp_less_equal(jobspec::CountReplicas(spec), spec.nodelist_size());
  std::erase_if(supply.hosts, [&](const auto& entry) {
    return !IsInQueue(queue, entry.first, entry.second) ||
           std::ranges::count(spec.exclude(), entry.first) != 0 ||
           (only_listed && std::ranges::count(spec.nodelist(), entry.first) == 0) ||
           !*jobspec::Meets(entry.second.labels, role.constraint());
  });
  return supply;
}

}  // namespace

Error ExplainShortfall(const pb::JobSpec& spec, const Supply& supply, const Rules& rules) {
  if (supply.hosts.empty()) return Invalid("the cluster has no nodes", Format("start an agent; {}", kOrWait));
  const Queue& queue = rules.queues.at(spec.queue());
  if (std::ranges::none_of(supply.hosts,
                           [&](const auto& entry) { return IsInQueue(queue, entry.first, entry.second); }))
    return Invalid(Format("queue {} has no nodes", spec.queue()),
                   Format("`muster queues` lists the others; {}", kOrWait));
  for (const std::string& node : spec.nodelist()) {
    if (!supply.hosts.contains(node)) {
      return Invalid("nodelist: there is no node " + Quoted(node), "`muster nodes` lists them");
    }
    if (!IsInQueue(queue, node, supply.hosts.at(node)))
      return Invalid(Format("nodelist: {} is not in queue {}", node, spec.queue()),
                     "`muster queues` lists their nodes");
  }
  for (const pb::RoleSpec& role : spec.roles()) {
    const Supply allowed = AllowedNodes(spec, role, queue, supply);
    if (FitsAlone(role, allowed)) continue;
    const std::string subject = spec.roles_size() > 1 ? "role " + role.name() : "it";
    if (allowed.hosts.empty()) {
      return Invalid(role.constraint().empty() ? "every node is excluded"
                                               : Format("no node that {} may use meets the constraint {}",
                                                        subject, Quoted(role.constraint())),
                     Format("`muster nodes` shows the labels; {}", kOrWait));
    }
    const Largest largest = FindLargest(allowed, role.gpu_type());
    const std::string scope =
        allowed.hosts.size() < supply.hosts.size()
            ? Format(" (it may use {} of {})", allowed.hosts.size(), Count(supply.hosts.size(), "node"))
            : "";
    if (role.gpu_share() > 0 && largest.gpus > 0 && !largest.has_sharable) {
      return Invalid(Format("{} needs a part of a GPU, and no node shares such GPUs{}", subject, scope),
                     "ask for a whole GPU, or have an administrator set `gpu_sharing: true` on a node");
    }
    return Invalid(subject + " " + WhatIsShort(role, allowed, largest) + scope,
                   Alternative(role, allowed, largest.gpus));
  }
  pb::JobSpec without_data = spec;
  without_data.clear_data();
  if (!spec.data().empty() && Place(without_data, supply, Horizon::kEver, rules)) {
    return Invalid(
        Format("its data, {}, does not fit in the caches of enough nodes", FormatBytes(DataBytes(spec))),
        "use a part of it, or have an administrator raise the agents' cache_limit");
  }
  if (Place(spec, supply, Horizon::kEver, {.queues = rules.queues})) {
    return Invalid(
        Format("a job without GPUs must leave {} for each free GPU", Count(rules.keep_cpus_per_gpu, "CPU")),
        "ask for fewer CPUs");
  }
  if (Demand(spec, rules, SnapshotFree(supply, Horizon::kEver)).could_mix_makes())
    return Invalid("it does not fit on GPUs of one make, and a job never has both NVIDIA's and AMD's",
                   "`muster gpus` lists the models");
  if (!spec.nodelist().empty()) {
    return Invalid("it does not fit on every node of its nodelist", "name others, or ask for less");
  }
  return Invalid(
      Format("each role fits alone, but not all together on {}", Count(supply.hosts.size(), "node")),
      Format("ask for less; {}", kOrWait));
}

}  // namespace muster::policy
