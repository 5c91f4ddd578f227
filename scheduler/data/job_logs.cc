#include "scheduler/data/job_logs.h"

#include <algorithm>

#include "scheduler/logs/writer.h"

namespace muster::scheduler {

std::string LogPath(const std::string& log_dir, uint64_t job, const pb::Attempt& attempt, uint32_t rank,
                    uint32_t step) {
  pb::StreamId stream;
  stream.mutable_replica()->set_job(job);
  stream.mutable_replica()->set_attempt(attempt.number());
  stream.mutable_replica()->set_attempt_uid(attempt.uid());
  stream.set_rank(rank);
  stream.set_step(step);
  return logs::StreamPath(log_dir, stream);
}

uint64_t StoredLogSize(const pb::Attempt& attempt, uint32_t rank) {
  const auto after = std::ranges::upper_bound(attempt.replicas(), rank, {}, &pb::Replica::first_rank);
  if (after == attempt.replicas().begin()) return 0;
  const auto& processes = std::prev(after)->processes();
  const auto process = std::ranges::find(processes, rank, &pb::Process::rank);
  return process == processes.end() ? 0 : StoredLogSize(attempt, *process);
}

uint64_t StoredLogSize(const pb::Attempt& attempt, const pb::Process& process) {
  return attempt.phase() == pb::Attempt::ENDED && !attempt.logs_incomplete() ? process.log_bytes() : 0;
}

}  // namespace muster::scheduler
