#include "scheduler/config/rules_keys.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/hostlist.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"
#include "jobspec/model/validation.h"

namespace muster::scheduler {
namespace {

constexpr size_t kMaxQueues = 64;
constexpr size_t kMaxAccounts = 10'000;
constexpr size_t kMaxTopologyLevels = 4;

using NameCheck = Status (*)(std::string_view);
using Names = std::vector<std::string>;

Status CheckPerson(std::string_view name) {
  if (name.starts_with('@'))
    return Invalid(Quoted(name) + " is a group",
                   "to give a group a quota or a share, make it the `users` of a project");
  return jobspec::CheckUserName(name);
}

std::function<Result<Names>(const std::string&)> NamesBy(NameCheck check) {
  return [check](const std::string& text) -> Result<Names> {
    Names names;
    for (const std::string_view name : Split(text, ',')) MUSTER_TRY(check(names.emplace_back(Trim(name))));
    return names;
  };
}

// An empty set stands for all, which nobody who writes an empty list means.
ConfigKey SetKey(const std::string& name, std::set<std::string>& target,
                 const std::function<Result<Names>(const std::string&)>& parse) {
  return {name, [&target, parse](const YamlNode& node) -> Status {
            Names names;
            MUSTER_TRY(ListKey("", names, parse).read(node));
            if (names.empty()) return Invalid("the list is empty", "leave the key out to mean all");
            target = {names.begin(), names.end()};
            return {};
          }};
}

bool SaysNone(const std::string& text) {
  const std::string word = Lower(text);
  return word == "none" || word == "unlimited" || word == "infinite";
}

// As --time reads it.
Result<Millis> ParseTimeLimit(const std::string& text) {
  MUSTER_ASSIGN(const Millis limit, ParseDuration(SaysNone(text) ? "0" : text, std::chrono::minutes(1)));
  return Millis(std::chrono::ceil<std::chrono::seconds>(limit));
}

Result<double> ParseShortJobShare(const std::string& text) {
  MUSTER_ASSIGN(const double share, ParseNumber(text));
  if (share >= 0 && share <= 0.5) return share;
  return Invalid(Quoted(text) + " is not between 0 and 0.5", "give a part of the cluster, such as 0.25");
}

Result<int64_t> ParseQuota(const std::string& text) {
  return SaysNone(text) ? policy::kNoLimit : ParseInteger(text, 0, 100'000'000);
}

Result<int64_t> ParseGpuQuota(const std::string& text) {
  return SaysNone(text) ? policy::kNoLimit : jobspec::ParseMilligpus(text, 100'000'000);
}

Result<double> ParseShare(const std::string& text) {
  MUSTER_ASSIGN(const double share, ParseNumber(text));
  if (share < 0.001 || share > 1e6) return Invalid(Quoted(text) + " is not between 0.001 and 1000000");
  return share;
}

Result<std::string> ParseConstraint(const std::string& text) {
  MUSTER_TRY(jobspec::CheckConstraint(text));
  return text;
}

Result<std::string> ParseProject(const std::string& text) {
  MUSTER_TRY(jobspec::CheckIdentifier(text));
  return text;
}

Status ReadQueue(const YamlNode& node, policy::Queue& queue) {
  const auto priority = Between(-jobspec::kMaxPriority, jobspec::kMaxPriority);
  MUSTER_TRY(ReadKeys(node, std::vector{SetKey("nodes", queue.nodes, ExpandHostList),
                                        ParsedKey("constraint", queue.constraint, ParseConstraint),
                                        SetKey("users", queue.users, NamesBy(jobspec::CheckUserName)),
                                        SetKey("projects", queue.projects, NamesBy(jobspec::CheckIdentifier)),
                                        ParsedKey("default_time", queue.default_time, ParseTimeLimit),
                                        ParsedKey("max_time", queue.max_time, ParseTimeLimit),
                                        ParsedKey("default_priority", queue.default_priority, priority),
                                        ParsedKey("max_priority", queue.max_priority, priority),
                                        ParsedKey("preemptible", queue.preemptible, ParseBool)}));
  if (queue.max_time > Millis(0) && queue.default_time > queue.max_time)
    return Invalid(Format("{}: {}: default_time is longer than max_time", node.place, node.key));
  return {};
}

Status ExpectNames(const YamlNode& node, size_t most, NameCheck check, bool has_wildcard) {
  if (node.kind == YamlNode::Kind::kScalar || node.kind == YamlNode::Kind::kList ||
      node.children.size() > most)
    return Invalid(Format("expected up to {} names, each with its keys below it", most));
  for (const YamlNode& entry : node.children) {
    const Status valid = has_wildcard && entry.key == "*" ? Status() : check(entry.key);
    if (!valid.ok()) return valid.error().At(entry.place);
  }
  return {};
}

Status ReadQueues(const YamlNode& node, policy::Rules& rules) {
  MUSTER_TRY(ExpectNames(node, kMaxQueues, jobspec::CheckIdentifier, false));
  rules.queues = policy::Rules().queues;
  for (const YamlNode& entry : node.children)
    MUSTER_TRY(ReadQueue(
        entry, rules.queues[Lower(entry.key) == jobspec::kDefaultQueue ? Lower(entry.key) : entry.key]));
  return {};
}

Status ReadAccounts(const YamlNode& node, bool of_projects, policy::Accounts& accounts) {
  MUSTER_TRY(ExpectNames(node, kMaxAccounts, of_projects ? jobspec::CheckIdentifier : CheckPerson, true));
  accounts.clear();
  // The others start from the wildcard's values.
  for (const bool wildcard : {true, false}) {
    for (const YamlNode& entry : node.children) {
      if ((entry.key == "*") != wildcard) continue;
      policy::Account account = policy::AccountOf(accounts, entry.key);
      std::vector keys = {ParsedKey("share", account.share, ParseShare),
                          ParsedKey("max_gpus", account.quota.milligpus, ParseGpuQuota),
                          ParsedKey("max_cpus", account.quota.cpus, ParseQuota),
                          ParsedKey("max_jobs", account.quota.jobs, ParseQuota)};
      if (of_projects) keys.push_back(SetKey("users", account.users, NamesBy(jobspec::CheckUserName)));
      if (!of_projects) keys.push_back(ParsedKey("default_project", account.default_project, ParseProject));
      MUSTER_TRY(ReadKeys(entry, keys));
      accounts[entry.key] = std::move(account);
    }
  }
  return {};
}

}  // namespace

std::vector<ConfigKey> RulesKeys(policy::Rules& rules) {
  return {{"queues", [&](const YamlNode& node) { return ReadQueues(node, rules); }},
          {"projects", [&](const YamlNode& node) { return ReadAccounts(node, true, rules.projects); }},
          {"users", [&](const YamlNode& node) { return ReadAccounts(node, false, rules.users); }},
          DurationKey("usage_half_life", rules.half_life, std::chrono::hours(1)),
          ParsedKey("short_job_share", rules.short_job_share, ParseShortJobShare),
          ParsedKey("learn_run_times", rules.learn_run_times, ParseBool),
          ListKey("topology", rules.topology, NamesBy(jobspec::CheckIdentifier)),
          DurationKey("topology_wait", rules.topology_wait, Millis(0)),
          ParsedKey("keep_cpus_per_gpu", rules.keep_cpus_per_gpu, Between(0, jobspec::kMaxCpus)),
          ParsedKey("shards_per_gpu", rules.shards_per_gpu, Between(1, 100)),
          DurationKey("max_preemption_grace", rules.max_preemption_grace, Millis(0))};
}

Status CheckRules(const policy::Rules& rules) {
  if (rules.half_life > std::chrono::days(90)) return Invalid("usage_half_life is over the limit of 90d");
  if (rules.topology.size() > kMaxTopologyLevels)
    return Invalid(Format("topology has more than {} labels", kMaxTopologyLevels));
  for (const auto& [name, user] : rules.users) {
    if (!user.default_project.empty() && !policy::HasProject(rules, user.default_project))
      return Invalid(Format("user {} has the default_project {}, which `projects` lacks", name,
                            Quoted(user.default_project)));
  }
  for (const auto& [name, queue] : rules.queues) {
    for (const std::string& project : queue.projects) {
      if (!policy::HasProject(rules, project))
        return Invalid(
            Format("queue {} names the project {}, which `projects` lacks", name, Quoted(project)));
    }
  }
  return {};
}

}  // namespace muster::scheduler
