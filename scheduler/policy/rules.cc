#include "scheduler/policy/rules.h"

#include "common/base/text.h"

namespace muster::policy {

std::string DescribeExceeded(const Amount& limit, const Amount& amount) {
  if (amount.milligpus > limit.milligpus) return jobspec::CountGpus(limit.milligpus);
  return amount.cpus > limit.cpus ? Count(limit.cpus, "CPU") : Count(limit.jobs, "running job");
}

const Account& AccountOf(const Accounts& accounts, const std::string& name) {
  static const Account plain;
  auto found = accounts.find(name);
  if (found == accounts.end()) found = accounts.find("*");
  return found == accounts.end() ? plain : found->second;
}

bool HasProject(const Rules& rules, const std::string& name) {
  return rules.projects.empty() || name == "default" || rules.projects.contains("*") ||
         rules.projects.contains(name);
}

}  // namespace muster::policy
