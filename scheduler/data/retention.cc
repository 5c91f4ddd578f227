#include "scheduler/data/retention.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/base/timestamps.h"
#include "common/logging/logging.h"
#include "common/os/files.h"

namespace muster::server {
namespace {

constexpr size_t kJobsPerBatch = 256;

// Holes do not count.
uint64_t BytesOnDisk(const std::string& dir) {
  const auto names = ListDir(dir);
  if (!names.ok()) return 0;
  uint64_t bytes = 0;
  for (const std::string& name : *names) {
    struct stat status{};
    if (stat(Format("{}/{}", dir, name).c_str(), &status) == 0) {
      bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    }
  }
  return bytes;
}

}  // namespace

Retention::Retention(net::Executor& loop, Engine& engine, std::string log_dir, RetentionLimits limits)
    : loop_(loop), engine_(engine), log_dir_(std::move(log_dir)), limits_(limits), timer_(loop) {
  LookLater(limits_.interval);
}

void Retention::LookLater(Millis delay) {
  timer_.Start(delay, [this] {
    worker_.Post([this] {
      const auto jobs = ChooseJobs();
      if (!jobs.ok()) log::Warn("{}", jobs.error().Line());
      loop_.Post([this, chosen = jobs.ok() ? *jobs : std::vector<store::FinishedJob>()] { Expire(chosen); });
    });
  });
}

Result<std::vector<store::FinishedJob>> Retention::ChooseJobs() const {
  MUSTER_ASSIGN(std::vector<store::FinishedJob> jobs, engine_.store().FinishedJobs());
  std::erase_if(jobs, [](const store::FinishedJob& job) { return job.has_files; });
  const int64_t oldest_kept = loop_.WallMicros() - limits_.age.count() * 1000;
  uint64_t log_bytes = 0;
  for (uint64_t kept = 0; !jobs.empty() && kept < limits_.jobs && jobs.back().ended_micros >= oldest_kept;
       ++kept) {
    log_bytes += BytesOnDisk(Format("{}/{}", log_dir_, jobs.back().id));
    // The newest stays whatever its size: somebody may be about to read it.
    if (kept > 0 && log_bytes > limits_.logs_mib << 20) break;
    jobs.pop_back();
  }
  return jobs;
}

void Retention::Expire(const std::vector<store::FinishedJob>& jobs) {
  const size_t count = std::min(jobs.size(), kJobsPerBatch);
  for (const store::FinishedJob& chosen : std::span(jobs).first(count)) {
    // It may have been requeued meanwhile.
    const auto job = engine_.store().Job(chosen.id);
    if (job.ok() && ToMicros(job->ended_at()) == chosen.ended_micros) {
      MUSTER_CHECK(engine_.Apply(core::Expire{*job}).ok());
    }
  }
  if (count == jobs.size()) return LookLater(limits_.interval);
  engine_.AfterCommit([this, rest = std::vector(jobs.begin() + kJobsPerBatch, jobs.end())] { Expire(rest); });
}

}  // namespace muster::server
