// Runs experiments. A trial is an ordinary job, and is stored in the same write as that job's submission, so
// no crash can lose or repeat one.
#pragma once

#include "scheduler/data/job_metrics.h"
#include "scheduler/tuning/study.h"

namespace muster::server {

class Experiments {
 public:
  Experiments(net::Executor& loop, Engine& engine, JobMetrics& metrics);

  // Takes up those that have not ended.
  Status Resume();
  // The spec must be valid. Returns its id.
  Result<uint64_t> Create(const std::string& user, pb::JobSpec spec, pb::Payload payload);
  Status Change(uint64_t id, const std::function<Status(tuning::Study&)>& change);
  Status Remove(uint64_t id);
  void OnStored(const pb::LogAck& ack);

  // Null for one that is only in the store. It is ahead of the store while a batch is open.
  [[nodiscard]] const tuning::Study* Find(uint64_t id) const;

 private:
  struct Live {
    tuning::Study study;
    std::unique_ptr<net::Timer> retry;
    // No trial starts until a suggestion, a commit or a retry has come.
    bool is_waiting = false;
  };
  struct Link {
    uint64_t experiment;
    uint32_t trial;
    bool is_reading = false;
    bool has_unread = false;
  };

  Result<Live*> Open(uint64_t id);
  Live& Keep(tuning::Study study);
  void OnCommit(const core::Effects& effects);
  void ReadSoFar(uint64_t job);
  void Conclude(uint64_t job, const std::optional<pb::JobRecord>& record);
  void Advance(uint64_t id);
  void GoOn(uint64_t id);
  void Start(uint64_t id, const tuning::Suggestion& suggestion);
  Status SubmitTrial(tuning::Study& study, const tuning::Suggestion& suggestion);

  net::Executor& loop_;
  Engine& engine_;
  JobMetrics& metrics_;
  std::map<uint64_t, Live> live_;
  // By job, of the unfinished trials.
  std::map<uint64_t, Link> links_;
  net::Worker suggest_worker_{loop_};
};

}  // namespace muster::server
