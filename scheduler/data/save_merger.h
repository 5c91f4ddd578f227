// Changes jobs' saved files, one change of each job at a time, so that each builds on the last. The trees are
// merged on other threads. Calls and their callbacks are on the event loop's thread.
#pragma once

#include <deque>

#include "scheduler/blobs/save_builder.h"
#include "scheduler/data/blobs.h"

namespace muster::scheduler {

class SaveMerger {
 public:
  // Runs on another thread and alters `merged`, which starts as the job's present files. It is
  // called again if the job's files change meanwhile.
  using Work = std::function<Status(blobs::TreeCache&, const pb::JobRecord&, core::FilesMerged& merged)>;
  using Done = std::function<void(const Status&)>;

  SaveMerger(Engine& engine, Blobs& blobs) : engine_(engine), blobs_(blobs) {}

  // Queues `work`. `done` is called after the commit, with kDenied if the attempt is no longer the job's
  // newest.
  void Add(uint64_t job, std::string attempt_uid, Work work, Done done);

 private:
  struct Task {
    std::string attempt_uid;
    Work work;
    Done done;
  };

  void RunNext(uint64_t job);
  void Finish(uint64_t job, const Status& status);

  Engine& engine_;
  Blobs& blobs_;
  // By job.
  std::map<uint64_t, std::deque<Task>> tasks_;
};

// Null unless the job is unfinished and that attempt is its newest.
const pb::JobRecord* FindAttempt(const Engine& engine, uint64_t job, const std::string& attempt_uid);
Error NotNewestAttempt();

}  // namespace muster::scheduler
