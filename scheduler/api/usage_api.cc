#include "scheduler/api/usage_api.h"

#include <algorithm>

#include "common/base/format.h"
#include "common/base/timestamps.h"
#include "scheduler/core/usage_accounting.h"

namespace muster::scheduler {
namespace {

constexpr int kMaxPeriods = 1000;
constexpr size_t kMaxUsageRows = 100'000;
constexpr int64_t kHourSeconds = 3600;

// The first that begins no earlier.
int64_t HourFrom(const Timestamp& time) {
  return (std::clamp<int64_t>(time.seconds(), 0, INT32_MAX * kHourSeconds) + kHourSeconds - 1) / kHourSeconds;
}

Result<pb::UsageReport> SumUsage(const pb::GetUsageRequest& request, const store::Store::UsageScan& scan,
                                 const std::vector<core::Unsettled>& unsettled, Millis now) {
  std::map<std::tuple<int, std::string, std::string>, pb::UsageRow> rows;
  const auto add = [&](const pb::UsageRecord& record) -> Status {
    constexpr double kHourMillis = kHourSeconds * 1000;
    const auto& edges = request.edges();
    const auto end = std::ranges::upper_bound(edges, record.hour(), {}, HourFrom);
    if (end == edges.begin() || end == edges.end() ||
        (!request.user().empty() && request.user() != record.user()) ||
        (!request.project().empty() && request.project() != record.project())) {
      return {};
    }
    pb::UsageRow& row = rows[{end - edges.begin(), request.by_project() ? record.project() : "",
                              request.by_user() ? record.user() : ""}];
    *row.mutable_since() = *std::prev(end);
    *row.mutable_until() = *end;
    if (request.by_user()) row.set_user(record.user());
    if (request.by_project()) row.set_project(record.project());
    row.set_gpu_hours(row.gpu_hours() + static_cast<double>(record.gpu_ms()) / kHourMillis);
    row.set_cpu_hours(row.cpu_hours() + static_cast<double>(record.cpu_ms()) / kHourMillis);
    row.set_starting_gpu_hours(row.starting_gpu_hours() +
                               static_cast<double>(record.starting_gpu_ms()) / kHourMillis);
    row.set_hung_gpu_hours(row.hung_gpu_hours() + static_cast<double>(record.hung_gpu_ms()) / kHourMillis);
    row.set_lost_gpu_hours(row.lost_gpu_hours() + static_cast<double>(record.lost_gpu_ms()) / kHourMillis);
    row.set_running_gpu_hours(std::max(
        row.gpu_hours() - row.starting_gpu_hours() - row.hung_gpu_hours() - row.lost_gpu_hours(), 0.0));
    row.set_jobs(row.jobs() + record.jobs());
    if (rows.size() <= kMaxUsageRows) return {};
    return Error{ErrorCode::kTooLarge, Format("that is more than {} rows", kMaxUsageRows),
                 "ask for longer periods, or fewer"};
  };
  MUSTER_TRY(scan(add));
  for (const core::Unsettled& held : unsettled) {
    for (const pb::UsageRecord& record : core::ToRecords(held, now)) MUSTER_TRY(add(record));
  }
  pb::UsageReport report;
  for (auto& [key, row] : rows) *report.add_rows() = std::move(row);
  return report;
}

}  // namespace

Status GetUsage(const UsageCall& call, const pb::GetUsageRequest& request,
                const Reply<pb::UsageReport>& reply) {
  if (request.edges_size() < 2 || request.edges_size() > kMaxPeriods + 1 ||
      !std::ranges::is_sorted(request.edges(), {}, &Timestamp::seconds))
    return Invalid(Format("edges must be 2 to {} rising times", kMaxPeriods + 1));
  // The store and the running jobs must be seen at one moment, or some usage would count twice.
  call.services.engine.WhenCommitted([&services = call.services, request, reply](const Committed& committed) {
    const core::State& state = committed.state;
    std::vector<core::Unsettled> held;
    for (const auto& [job, holder] : state.policy.queue_state().holders())
      held.push_back(core::UnsettledOf(state.jobs.at(job)));
    auto scan = committed.store.Usage(HourFrom(request.edges(0)), HourFrom(*request.edges().rbegin()));
    net::RunOn(
        services.reader, services.loop,
        [request, scan = std::move(scan), held = std::move(held), now = Millis(WallMicros() / 1000)] {
          return SumUsage(request, scan, held, now);
        },
        reply);
  });
  return {};
}

}  // namespace muster::scheduler
