#include "scheduler/data/job_files.h"

#include <unistd.h>

#include "common/base/format.h"
#include "common/logging/logging.h"
#include "filetree/saves/job_dirs.h"
#include "scheduler/data/job_logs.h"

namespace muster::scheduler {

JobFiles::JobFiles(net::Executor& loop, Engine& engine, const std::string& log_dir, uint64_t log_quota_bytes,
                   std::string user, Mirror& mirror)
    : loop_(loop),
      engine_(engine),
      log_dir_(log_dir),
      user_(std::move(user)),
      mirror_(mirror),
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
  auto append = [this, chunks = std::move(chunks)] {
    auto acks = writer_.Append(chunks);
    std::vector<Mirror::LogTail> tails;
    for (size_t at = 0; acks.ok() && at < chunks.size(); ++at) {
      // Any verdict tells the node how much it need not send again.
      const pb::LogChunk& chunk = chunks[at];
      const uint64_t from = chunk.has_gap_from() ? chunk.gap_from() : chunk.offset();
      tails.push_back({logs::StreamPath(log_dir_, chunk.stream()), from < (*acks)[at].stored() ? from : 0});
    }
    mirror_.CopyLogs(tails);
    return acks;
  };
  net::RunOn(log_worker_, loop_, std::move(append), std::move(done));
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
  return scheduler::LogPath(log_dir_, job, attempt, rank, step);
}

void JobFiles::AwaitTidying(Done<bool> done) {
  net::RunOn(shared_path_worker_, loop_, [] { return true; }, std::move(done));
}

void JobFiles::Sweep(const pb::Removal& removal) {
  const auto finish = [this, job = removal.job()](const Status& removed) {
    if (!removed.ok()) return log::Warn("{}; the next start tries again", removed.error().Line());
    pb::Record swept;
    swept.set_swept(job);
    loop_.Post([this, swept] { engine_.Stage(swept); });
  };
  const auto remove = [this, removal, finish] {
    const std::string logs = Format("{}/{}", log_dir_, removal.job());
    const Status removed = mirror_.Change({logs}, [&] { return RemoveTree(logs); });
    if (!removed.ok() || removal.user() != user_ || removal.files_dir().empty()) return finish(removed);
    shared_path_worker_.Post([finish, dir = removal.files_dir()] { finish(RemoveTree(dir)); });
  };
  // The job's last output may still be waiting to be written.
  log_worker_.Post([this, job = removal.job(), remove] {
    writer_.Close(job);
    bulk_worker_.Post(remove);
  });
}

// Most jobs write no files, and would leave three empty directories each.
void JobFiles::Tidy(const pb::JobRecord& finished) {
  log_worker_.Post([this, job = finished.id()] { writer_.Close(job); });
  if (finished.user() != user_ || finished.files_dir().empty()) return;
  shared_path_worker_.Post([dir = finished.files_dir()] {
    for (const std::string& each : {CheckpointDir(dir), OutputDir(dir), dir}) rmdir(each.c_str());
  });
}

}  // namespace muster::scheduler
