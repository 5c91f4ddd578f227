#include "scheduler/data/retention.h"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <queue>

#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/os/files.h"

namespace muster::scheduler {
namespace {

constexpr size_t kJobsPerBatch = 256;

// Holes do not count.
uint64_t BytesOfLogs(const std::string& dir) {
  const auto names = ListDir(dir);
  if (!names.ok()) return 0;
  uint64_t bytes = 0;
  for (const std::string& name : *names) {
    struct stat status{};
    if (name.ends_with(".log") && stat(Format("{}/{}", dir, name).c_str(), &status) == 0) {
      bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    }
  }
  return bytes;
}

}  // namespace

Retention::Retention(net::Executor& loop, Engine& engine, JobFiles& files, JobMetrics& metrics,
                     const Config& config)
    : loop_(loop),
      engine_(engine),
      files_(files),
      metrics_(metrics),
      log_dir_(config.LogsDir()),
      limits_(config.retention),
      timer_(loop) {
  LookLater();
}

void Retention::LookLater() {
  timer_.Start(limits_.interval, [this] {
    net::RunOn(
        worker_, loop_,
        [this, uptime = engine_.uncommitted().UptimeAt(loop_.Now())] { return ChooseJobs(uptime); },
        [this](const Result<Jobs>& jobs) {
          if (!jobs.ok()) log::Warn("{}", jobs.error().Line());
          Expire(std::make_shared<const Jobs>(jobs.ok() ? *jobs : Jobs()), 0);
        });
  });
}

// Reads only the records that the last call has not.
std::vector<uint32_t> Retention::OwnersOf(const Jobs& jobs) {
  std::unordered_map<uint64_t, uint32_t> known = std::exchange(owners_, {});
  std::vector<uint32_t> owners;
  for (const store::FinishedJob& job : jobs) {
    if (!known.contains(job.id)) {
      const auto record = engine_.store().Job(job.id);
      known[job.id] =
          user_numbers_.try_emplace(record.ok() ? record->user() : "", user_numbers_.size()).first->second;
    }
    owners.push_back(owners_[job.id] = known.at(job.id));
  }
  return owners;
}

std::vector<bool> Retention::FindExcess(const Jobs& jobs, const std::vector<uint64_t>& costs,
                                        uint64_t limit) {
  std::vector<bool> excess(jobs.size());
  uint64_t total = std::reduce(costs.begin(), costs.end());
  if (total <= limit) return excess;
  struct Holder {
    uint64_t cost = 0;
    std::deque<size_t> jobs;
  };
  const std::vector<uint32_t> owners = OwnersOf(jobs);
  std::vector<Holder> holders(user_numbers_.size());
  for (size_t at = 0; at < jobs.size(); ++at) {
    holders[owners[at]].cost += costs[at];
    // The newest stays whatever its size: somebody may be about to read it.
    if (at + 1 < jobs.size()) holders[owners[at]].jobs.push_back(at);
  }
  std::priority_queue<std::pair<uint64_t, size_t>> heaviest;
  for (size_t user = 0; user < holders.size(); ++user) heaviest.emplace(holders[user].cost, user);
  while (total > limit && !heaviest.empty()) {
    const size_t user = heaviest.top().second;
    heaviest.pop();
    Holder& holder = holders[user];
    // Nobody who has less is to pay for the newest job.
    if (holder.jobs.empty() && (heaviest.empty() || heaviest.top().first < holder.cost)) break;
    if (holder.jobs.empty()) continue;
    const size_t oldest = holder.jobs.front();
    holder.jobs.pop_front();
    excess[oldest] = costs[oldest] > 0;
    total -= costs[oldest];
    heaviest.emplace(holder.cost -= costs[oldest], user);
  }
  return excess;
}

Result<Retention::Jobs> Retention::ChooseJobs(Millis uptime) {
  MUSTER_ASSIGN(const Jobs jobs, engine_.store().FinishedJobs());
  const int64_t oldest_kept = loop_.WallMicros() - limits_.age.count() * 1000;
  std::vector<uint64_t> costs(jobs.size());
  std::ranges::transform(jobs, costs.begin(),
                         [](const store::FinishedJob& job) { return job.has_files ? 0 : 1; });
  const std::vector<bool> too_many = FindExcess(jobs, costs, limits_.jobs);
  std::ranges::transform(jobs, costs.begin(), [&](const store::FinishedJob& job) {
    return BytesOfLogs(Format("{}/{}", log_dir_, job.id));
  });
  const std::vector<bool> too_large = FindExcess(jobs, costs, limits_.logs_mib << 20);
  Jobs chosen;
  for (size_t at = 0; at < jobs.size(); ++at) {
    const store::FinishedJob& job = jobs[at];
    // The wall clock alone may be wrong, now or when the job ended.
    const bool is_old = job.ended_micros < oldest_kept && Millis(job.ended_uptime_ms) + limits_.age < uptime;
    const bool expires = is_old || too_large[at];
    if (job.has_files ? costs[at] > 0 && (expires || job.logs_expired) : too_many[at] || expires)
      chosen.push_back(job);
  }
  return chosen;
}

void Retention::Expire(const std::shared_ptr<const Jobs>& jobs, size_t next) {
  for (const size_t end = std::min(jobs->size(), next + kJobsPerBatch); next < end; ++next) {
    const store::FinishedJob& chosen = (*jobs)[next];
    // It may have been requeued meanwhile.
    const auto job = engine_.store().Job(chosen.id);
    if (!job.ok() || ToMicros(job->ended_at()) != chosen.ended_micros) continue;
    if (chosen.has_files) {
      ExpireLogs(*job);
      continue;
    }
    // Elements are named, listed and removed through their array.
    const auto elements = engine_.store().ElementIds(chosen.id, 0, core::IsArray(*job) ? 1 : 0);
    if (elements.ok() && elements->empty()) MUSTER_CHECK(engine_.Apply(core::Expire{*job}).ok());
  }
  if (next == jobs->size()) return LookLater();
  engine_.AfterCommit([this, jobs, next] { Expire(jobs, next); });
}

// One look saves the metrics and records the expiry, and the next deletes the files.
void Retention::ExpireLogs(const pb::JobRecord& job) {
  if (job.first_logged_attempt() > job.attempt().number()) {
    return files_.bulk_worker().Post([dir = log_dir_, id = job.id(), first = job.first_logged_attempt()] {
      if (const Status removed = logs::RemoveEarlyLogs(dir, id, first); !removed.ok() && !IsMissing(removed))
        log::Warn("{}", removed.error().Line());
    });
  }
  const auto record = [this, id = job.id(),
                       attempt = job.attempt().number()](const Result<pb::MetricList>& saved) {
    if (!saved.ok()) return log::Warn("the logs of job {} stay: {}", id, saved.error().Line());
    if (const auto now = engine_.store().Job(id); now.ok() && now->attempt().number() == attempt)
      MUSTER_CHECK(engine_.Apply(core::Expire{*now, true}).ok());
  };
  metrics_.Read(job, std::vector<std::string>(), record, true);
}

}  // namespace muster::scheduler
