#include "scheduler/policy/order.h"

#include <algorithm>
#include <cmath>

namespace muster::policy {
namespace {

constexpr double InMillis(Millis length) { return static_cast<double>(length.count()); }

// In backfill, the difference between the shortest and the longest jobs weighs as much as this part of all
// recent usage.
constexpr double kWeightOfLength = 0.2;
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
    queue_entry.usage = PartOf(load, project.users_load);
    project.lightest_user = std::min(project.lightest_user, queue_entry.usage);
    loads.push_back(load / AccountOf(rules.projects, account_key.project).share);
  }
  const double heaviest = std::ranges::max(loads);
  for (size_t i = 0; i < line.size(); ++i) {
    const AccountKey& account_key = line[i].group->account_key;
    const Project& project = projects[account_key.project];
    // A project's lightest user stands for it against other projects, however many users it has.
    line[i].usage = PartOf(project.load, total) + line[i].usage - project.lightest_user;
    if (loads[i] >= kNewcomerPart * heaviest) continue;
    const auto meter = ledger.meters().find(account_key);
    line[i].is_newcomer = meter == ledger.meters().end() || meter->second.rate == 0;
  }
}

// Compares what each account holds now with its share among the accounts that wait.
void WeighHoldings(const QueueState& queue_state, const Quotas& quotas, std::vector<QueueEntry>& line) {
  const Rules& rules = queue_state.rules();
  const auto& meters = queue_state.ledger().meters();
  double all_held = 0;
  for (const auto& [account_key, meter] : meters) all_held += meter.rate;
  // The sum of the shares of each project's users, and that of the projects.
  std::map<std::string_view, double> users_shares;
  double projects_shares = 0;
  std::set<std::pair<std::string_view, std::string_view>> counted;
  std::map<Tier, std::pair<Millis, uint64_t>> oldest;
  double widest = 0;
  for (const QueueEntry& queue_entry : line) {
    const Group& group = *queue_entry.group;
    if (group.not_before == Millis::min() && quotas.Allows(group, group.amount)) {
      widest = std::max(widest, queue_entry.group->amount.weight());
      auto& ticket = oldest.try_emplace(queue_entry.tier, queue_entry.ticket).first->second;
      ticket = std::min(ticket, queue_entry.ticket);
    }
    const auto& [project, user] = queue_entry.group->account_key;
    if (!counted.emplace(project, user).second) continue;
    if (!users_shares.contains(project)) projects_shares += AccountOf(rules.projects, project).share;
    users_shares[project] += AccountOf(rules.users, user).share;
  }
  for (QueueEntry& queue_entry : line) {
    const AccountKey& account_key = queue_entry.group->account_key;
    const auto meter = meters.find(account_key);
    const double held = meter == meters.end() ? 0 : meter->second.rate;
    const double wanted = queue_entry.group->amount.weight();
    const double share = (all_held + wanted) * AccountOf(rules.projects, account_key.project).share /
                         projects_shares * AccountOf(rules.users, account_key.user).share /
                         users_shares[account_key.project];
    const bool is_below_half = held + wanted <= share / 2;
    queue_entry.holds_little = held == 0 || is_below_half;
    // A single GPU may be in the way of the widest job, which would cost the others more than half a share.
    queue_entry.is_overdue =
        is_below_half && widest <= share / 2 && queue_entry.ticket == oldest[queue_entry.tier];
  }
  // An overdue job stays behind its account's older ones, which wait for their quota or for the calendar.
  for (const QueueEntry& overdue : line) {
    if (!overdue.is_overdue || overdue.ticket != oldest[overdue.tier]) continue;
    for (QueueEntry& other : line)
      other.is_overdue |= other.tier == overdue.tier && other.ticket < overdue.ticket &&
                          other.group->account_key == overdue.group->account_key;
  }
}

}  // namespace

std::vector<QueueEntry> LineUp(const QueueState& queue_state, const Quotas& quotas) {
  std::vector<QueueEntry> line;
  line.reserve(queue_state.groups().size());
  for (const auto& [id, group] : queue_state.groups()) {
    if (!group.shortfall.empty() || group.claim) continue;
    line.push_back({.group = &group,
                    .ticket = group.line.begin()->first,
                    .pinned_first = group.pinned_first,
                    .tier = quotas.TierOf(group)});
  }
  if (queue_state.rules().order == Rules::Order::kFair && line.size() > 1) {
    WeighUsage(queue_state, line);
    WeighHoldings(queue_state, quotas, line);
  }
  std::ranges::sort(line, [](const QueueEntry& a, const QueueEntry& b) {
    return std::tie(b.tier, b.pinned_first, b.is_newcomer, b.is_overdue, a.usage, a.ticket) <
           std::tie(a.tier, a.pinned_first, a.is_newcomer, a.is_overdue, b.usage, b.ticket);
  });
  return line;
}

void SortForBackfill(const Rules& rules, std::vector<QueueEntry>& queue_entries) {
  if (rules.order != Rules::Order::kFair) return;
  const auto rank = [](const QueueEntry& each) {
    // The root tells an hour from a day as well as a day from three.
    const double length = std::sqrt(InMillis(std::min(each.group->expected, kLongJob)) / InMillis(kLongJob));
    return std::pair(!each.is_newcomer, kWeightOfLength * length + each.usage);
  };
  std::ranges::stable_sort(queue_entries, [&](const QueueEntry& a, const QueueEntry& b) {
    return a.tier != b.tier ? a.tier > b.tier : rank(a) < rank(b);
  });
}

}  // namespace muster::policy
