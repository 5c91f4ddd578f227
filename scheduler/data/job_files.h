// Jobs' logs and directories on the scheduler's disk. The work is done on other threads, so that a slow disk
// delays no heartbeat. Calls and their callbacks are on the event loop's thread.
#pragma once

#include "scheduler/engine/engine.h"
#include "scheduler/logs/reader.h"
#include "scheduler/logs/writer.h"
#include "scheduler/mirror/mirror.h"

namespace muster::scheduler {

class JobFiles {
 public:
  template <typename T>
  using Done = std::function<void(Result<T>)>;

  // Deletes job directories only for the jobs of `user`, the account that the scheduler runs as. Another user
  // could use a symbolic link to make it delete something else.
  JobFiles(net::Executor& loop, Engine& engine, const std::string& log_dir, uint64_t log_quota_bytes,
           std::string user, Mirror& mirror);

  // Appends and reads finish in the order of the calls.
  void Append(std::vector<pb::LogChunk> chunks, Done<std::vector<pb::LogAck>> done);
  void Read(logs::Query query, Done<logs::Page> done);
  void ReadLastLines(std::string path, Done<std::string> done);

  [[nodiscard]] std::string LogPath(uint64_t job, const pb::Attempt& attempt, uint32_t rank,
                                    uint32_t step = 0) const;

  // Calls back once the empty directories of the jobs that have finished so far are gone.
  void AwaitTidying(Done<bool> done);
  // For long work on the scheduler's disk, during which no log is deleted.
  net::Worker& bulk_worker() { return bulk_worker_; }
  // For work on a shared path, whose file server may hang.
  net::Worker& shared_path_worker() { return shared_path_worker_; }
  // Deletes a removed job's logs and directories, and then the record of its removal.
  void Sweep(const pb::Removal& removal);

 private:
  void Tidy(const pb::JobRecord& finished);
  void ReadLogTails(const pb::JobRecord& job);

  net::Executor& loop_;
  Engine& engine_;
  const std::string log_dir_;
  const std::string user_;
  Mirror& mirror_;
  logs::Writer writer_;
  net::Worker shared_path_worker_{loop_};
  net::Worker bulk_worker_{loop_};
  net::Worker log_worker_{loop_};
};

}  // namespace muster::scheduler
