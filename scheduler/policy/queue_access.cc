#include "scheduler/policy/queue_access.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "jobspec/model/limits.h"
#include "jobspec/model/spec.h"

namespace muster::policy {
namespace {

Error NoSuch(const std::string& kind, const std::string& name, const auto& known,
             const std::string& command) {
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& [each, rules] : known) names.push_back(each);
  return Invalid(Format("there is no {} {}", kind, Quoted(name)),
                 DidYouMean(name, names, Format("`muster {}` lists them", command)));
}

bool Admits(const std::set<std::string>& names, const std::string& name) {
  return names.empty() || names.contains(name);
}

bool Admits(const std::set<std::string>& names, const Person& user) {
  return names.empty() || user.IsAmong(names);
}

}  // namespace

void ChooseProject(const Rules& rules, const std::string& user, pb::JobSpec& spec) {
  const std::string& project = AccountOf(rules.users, user).default_project;
  if (spec.project() == "default" && !project.empty()) spec.set_project(project);
}

Status ChooseQueue(const Rules& rules, pb::JobSpec& spec) {
  const std::string& partitions = spec.slurm().partition();
  if (partitions.empty() || spec.queue() != jobspec::kDefaultQueue || rules.queues.size() == 1) return {};
  for (const std::string_view name : Split(partitions, ',')) {
    if (!rules.queues.contains(std::string(name))) continue;
    spec.set_queue(std::string(name));
    return {};
  }
  return NoSuch("queue", partitions, rules.queues, "queues");
}

void ApplyQueueDefaults(const Rules& rules, pb::JobSpec& spec) {
  const auto found = rules.queues.find(spec.queue());
  if (found == rules.queues.end()) return;
  const Queue& queue = found->second;
  const Millis limit = queue.default_time > Millis(0) ? queue.default_time : queue.max_time;
  if (spec.time_limit_s() == 0) spec.set_time_limit_s(static_cast<uint32_t>(limit.count() / 1000));
  // Slurm's --nice counts from there.
  if (spec.priority() == 0 || (spec.has_slurm() && spec.priority() < 0))
    spec.set_priority(std::max(queue.default_priority + spec.priority(), -jobspec::kMaxPriority));
  if (queue.preemptible) spec.set_preemptible(true);
}

Status Permit(const Rules& rules, const Person& user, const pb::JobSpec& spec, Exemptions exemptions) {
  if (!rules.queues.contains(spec.queue())) return NoSuch("queue", spec.queue(), rules.queues, "queues");
  if (!HasProject(rules, spec.project())) return NoSuch("project", spec.project(), rules.projects, "shares");
  if (!Admits(AccountOf(rules.projects, spec.project()).users, user)) {
    return Error{ErrorCode::kDenied,
                 Format("{} is not one of the users of project {}", user.name, spec.project()),
                 "name yours with --project; `muster shares` lists them"};
  }
  const Queue& queue = rules.queues.at(spec.queue());
  if (!Admits(queue.users, user) || !Admits(queue.projects, spec.project())) {
    return Error{ErrorCode::kDenied,
                 Format("queue {} is not open to {}", spec.queue(),
                        Admits(queue.users, user) ? "project " + spec.project() : user.name),
                 "`muster queues` shows who may use which"};
  }
  const int32_t highest = std::max(queue.max_priority, queue.default_priority);
  if (spec.priority() > highest && !exemptions.priority) {
    return Error{
        ErrorCode::kDenied,
        Format("only an administrator may give a priority above {} in queue {}", highest, spec.queue()),
        "to put this job before your others, lower theirs"};
  }
  const Millis limit = std::chrono::seconds(spec.time_limit_s());
  if (queue.max_time > Millis(0) && (limit > queue.max_time || limit == Millis(0)) && !exemptions.time) {
    return Invalid(
        Format("queue {} allows a time limit of at most {}", spec.queue(), FormatDuration(queue.max_time)),
        "lower --time, or see `muster queues` for another");
  }
  return {};
}

Status CheckQuotas(const Rules& rules, const std::string& user, const pb::JobSpec& spec,
                   const Amount& amount) {
  for (const auto& [title, quota] :
       {std::pair("project " + spec.project(), AccountOf(rules.projects, spec.project()).quota),
        std::pair("user " + user, AccountOf(rules.users, user).quota)}) {
    if (quota.jobs == 0)
      return Error{ErrorCode::kDenied, title + " may run no jobs, as its max_jobs is 0",
                   "ask an administrator"};
    if (spec.preemptible() || amount.IsWithin(quota)) continue;
    return Invalid(
        Format("it needs more than the {} that {} may have", DescribeExceeded(quota, amount), title),
        "ask for less, or borrow what is idle with --preemptible");
  }
  return {};
}

}  // namespace muster::policy
