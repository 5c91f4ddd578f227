#include "scheduler/data/job_files.h"

#include <unistd.h>

#include "common/logging/logging.h"
#include "filetree/saves/job_dirs.h"

namespace muster::server {

JobFiles::JobFiles(net::Executor& loop, Engine& engine, const std::string& log_dir, uint64_t log_quota_bytes,
                   std::string user)
    : loop_(loop),
      engine_(engine),
      log_dir_(log_dir),
      user_(std::move(user)),
      writer_(log_dir, log_quota_bytes) {
  engine.Observe([this](const Committed& committed, const core::Effects& effects) {
    for (const pb::Record& record : effects.records) {
      if (record.has_removal()) Sweep(record.removal());
      if (record.job().has_ended_at()) Tidy(record.job());
    }
    for (const uint64_t id : effects.awaiting_tails) {
      if (committed.state.jobs.contains(id)) ReadLogTails(committed.state.jobs.at(id));
    }
  });
}

void JobFiles::Append(std::vector<pb::LogChunk> chunks, Done<std::vector<pb::LogAck>> done) {
  net::RunOn(
      log_worker_, loop_, [this, chunks = std::move(chunks)] { return writer_.Append(chunks); },
      std::move(done));
}

void JobFiles::Read(logs::Query query, Done<logs::Page> done) {
  net::RunOn(
      log_worker_, loop_, [query = std::move(query)] { return logs::ReadPage(query); }, std::move(done));
}

void JobFiles::ReadLastLines(std::string path, Done<std::string> done) {
  constexpr uint32_t kLines = 20;
  net::RunOn(
      log_worker_, loop_, [path = std::move(path)] { return logs::LastLines(path, kLines); },
      std::move(done));
}

void JobFiles::ReadLogTails(const pb::JobRecord& job) {
  std::map<uint32_t, std::string> paths;
  for (const uint32_t rank : diagnosis::RanksToRead(job.attempt()))
    paths[rank] = LogPath(job.id(), job.attempt(), rank);
  const auto read = [paths, unread = core::LogTails{job.id(), job.attempt().uid(), {}}] {
    core::LogTails read_tails = unread;
    for (const auto& [rank, path] : paths) {
      if (auto lines = logs::LastLines(path, diagnosis::kTailLines); lines.ok())
        read_tails.tails[rank] = std::move(*lines);
    }
    return read_tails;
  };
  net::RunOn(log_worker_, loop_, read,
             [this](core::LogTails unread) { MUSTER_CHECK(engine_.Apply(std::move(unread)).ok()); });
}

std::string JobFiles::LogPath(uint64_t job, const pb::Attempt& attempt, uint32_t rank, uint32_t step) const {
  pb::StreamId stream;
  stream.mutable_replica()->set_job(job);
  stream.mutable_replica()->set_attempt(attempt.number());
  stream.mutable_replica()->set_attempt_uid(attempt.uid());
  stream.set_rank(rank);
  stream.set_step(step);
  return logs::StreamPath(log_dir_, stream);
}

void JobFiles::AwaitTidying(Done<bool> done) {
  net::RunOn(log_worker_, loop_, [] { return true; }, std::move(done));
}

void JobFiles::BackUp(std::string dir, Done<store::BackupInfo> done) {
  net::RunOn(
      bulk_worker_, loop_, [this, dir = std::move(dir)] { return engine_.store().Backup(dir); },
      std::move(done));
}

void JobFiles::Sweep(const pb::Removal& removal) {
  log_worker_.Post([this, removal] {
    bulk_worker_.Post([this, removal, logs_removed = writer_.Remove(removal.job())] {
      const Status removed = logs_removed.ok() && removal.user() == user_ && !removal.files_dir().empty()
                                 ? RemoveTree(removal.files_dir())
                                 : logs_removed;
      if (!removed.ok()) return log::Warn("{}; the next start tries again", removed.error().Line());
      pb::Record swept;
      swept.set_swept(removal.job());
      loop_.Post([this, swept] { engine_.Stage(swept); });
    });
  });
}

// Most jobs write no files, and would leave three empty directories each.
void JobFiles::Tidy(const pb::JobRecord& finished) {
  std::vector<std::string> dirs;
  if (const std::string& dir = finished.files_dir(); finished.user() == user_ && !dir.empty()) {
    dirs = {CheckpointDir(dir), OutputDir(dir), dir};
  }
  log_worker_.Post([this, job = finished.id(), dirs] {
    writer_.Close(job);
    for (const std::string& dir : dirs) rmdir(dir.c_str());
  });
}

}  // namespace muster::server
