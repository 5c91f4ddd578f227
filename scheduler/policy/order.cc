#include "scheduler/policy/order.h"

#include <algorithm>
#include <cmath>

namespace muster::policy {
namespace {

constexpr double InMillis(Millis length) { return static_cast<double>(length.count()); }

// A job of this length or more lets short ones that come up to this much later go first.
constexpr Millis kLongJob = std::chrono::days(3);
// Such a job finds gaps by itself, so it does not pass a wider one of its own user's.
constexpr Millis kBriefJob = std::chrono::hours(1);
// What it costs to have had all of the recent usage.
constexpr Millis kAllUsage = std::chrono::days(14);
// A user who holds nothing, and has had less than this part of what another in the line has, goes first.
constexpr double kNewcomerPart = 0.01;

double PartOf(double part, double whole) { return whole > 0 ? part / whole : 0; }

// A load is usage over share.
void WeighUsage(const QueueState& queue_state, std::vector<QueueEntry>& line) {
  struct Project {
    double load = 0;
    double users_load = 0;
    double lightest_user = 1;
  };
  const Rules& rules = queue_state.rules();
  const Ledger& ledger = queue_state.ledger();
  const auto load_of = [&](const AccountKey& account_key) {
    const auto meter = ledger.meters().find(account_key);
    return meter == ledger.meters().end()
               ? 0
               : ledger.Projected(meter->second) / AccountOf(rules.users, account_key.user).share;
  };
  std::map<std::string_view, Project> projects;
  double total = 0;
  for (const auto& [account_key, meter] : ledger.meters()) {
    const double load = ledger.Projected(meter) / AccountOf(rules.projects, account_key.project).share;
    Project& project = projects[account_key.project];
    total += load;
    project.load += load;
    project.users_load += ledger.Projected(meter) / AccountOf(rules.users, account_key.user).share;
  }
  std::vector<double> loads;
  for (QueueEntry& queue_entry : line) {
    const AccountKey& account_key = queue_entry.group->account_key;
    Project& project = projects[account_key.project];
    const double load = load_of(account_key);
    queue_entry.usage_penalty = PartOf(load, project.users_load);
    project.lightest_user = std::min(project.lightest_user, queue_entry.usage_penalty);
    loads.push_back(load / AccountOf(rules.projects, account_key.project).share);
  }
  const double heaviest = std::ranges::max(loads);
  for (size_t i = 0; i < line.size(); ++i) {
    const AccountKey& account_key = line[i].group->account_key;
    const Project& project = projects[account_key.project];
    // A project's lightest user stands for it against other projects, however many users it has.
    line[i].usage_penalty =
        InMillis(kAllUsage) * (PartOf(project.load, total) + line[i].usage_penalty - project.lightest_user);
    if (loads[i] >= kNewcomerPart * heaviest) continue;
    const auto meter = ledger.meters().find(account_key);
    line[i].is_newcomer = meter == ledger.meters().end() || meter->second.rate == 0;
  }
}

void KeepBriefJobsBehindWiderOnes(std::vector<QueueEntry>& line) {
  const auto is_brief = [](const QueueEntry& queue_entry) { return queue_entry.group->length < kBriefJob; };
  if (std::ranges::none_of(line, is_brief)) return;
  std::ranges::sort(line, {}, &QueueEntry::ticket);
  // The latest `due` so far, by width.
  std::map<std::pair<AccountKey, Tier>, std::map<std::pair<int64_t, int64_t>, double>> older;
  for (QueueEntry& queue_entry : line) {
    auto& by_width = older[{queue_entry.group->account_key, queue_entry.tier}];
    const Amount& amount = queue_entry.group->amount;
    const std::pair width(amount.milligpus, amount.milligpus > 0 ? 0 : amount.cpus);
    for (auto wider = by_width.upper_bound(width); is_brief(queue_entry) && wider != by_width.end(); ++wider)
      queue_entry.due = std::max(queue_entry.due, wider->second);
    by_width[width] = std::max(by_width[width], queue_entry.due);
  }
}

}  // namespace

std::vector<QueueEntry> LineUp(const QueueState& queue_state, const Quotas& quotas, Millis now) {
  const bool is_fair = queue_state.rules().order == Rules::Order::kFair;
  std::vector<QueueEntry> line;
  line.reserve(queue_state.groups().size());
  for (const auto& [id, group] : queue_state.groups()) {
    if (!group.shortfall.empty() || group.claim) continue;
    // The root tells an hour from a day as well as a day from three.
    const double length_penalty =
        is_fair ? std::sqrt(InMillis(std::min(group.length, kLongJob)) * InMillis(kLongJob)) : 0;
    line.push_back({.group = &group,
                    .ticket = group.line.begin()->first,
                    .pinned_first = group.pinned_first,
                    .tier = quotas.TierOf(group),
                    .length_penalty = length_penalty,
                    .due = InMillis(group.submitted()) + length_penalty});
  }
  if (is_fair && line.size() > 1) {
    KeepBriefJobsBehindWiderOnes(line);
    WeighUsage(queue_state, line);
  }
  // Age does not count beyond `due` against others, or an old flood would outweigh their shares.
  const auto turn = [now = InMillis(now)](const QueueEntry& each) {
    return std::max(each.due, now) + each.usage_penalty;
  };
  std::ranges::sort(line, [&](const QueueEntry& a, const QueueEntry& b) {
    if (a.tier != b.tier) return a.tier > b.tier;
    if (a.pinned_first != b.pinned_first) return a.pinned_first;
    if (a.is_newcomer != b.is_newcomer) return a.is_newcomer;
    if (turn(a) != turn(b)) return turn(a) < turn(b);
    return a.due != b.due ? a.due < b.due : a.ticket < b.ticket;
  });
  return line;
}

void SortForBackfill(const Rules& rules, std::vector<QueueEntry>& queue_entries) {
  if (rules.order != Rules::Order::kFair) return;
  const auto rank = [](const QueueEntry& each) {
    return std::pair(!each.is_newcomer, each.length_penalty + each.usage_penalty);
  };
  std::ranges::stable_sort(queue_entries, [&](const QueueEntry& a, const QueueEntry& b) {
    return a.tier != b.tier ? a.tier > b.tier : rank(a) < rank(b);
  });
}

}  // namespace muster::policy
