// Runs hyperparameter-tuning experiments. Each trial is an ordinary job. The trial's record is committed
// together with that job's submission, so no crash can lose or repeat a trial.
#pragma once

#include "scheduler/data/job_metrics.h"
#include "scheduler/tuning/study.h"

namespace muster::scheduler {

class Experiments {
 public:
  Experiments(net::Executor& loop, Engine& engine, JobMetrics& metrics);

  // Loads the experiments that have not ended from the store, and continues them. Call once at start-up.
  Status Resume();
  // Starts an experiment, and returns its id. `spec` must be valid.
  Result<uint64_t> Create(const std::string& user, pb::JobSpec spec, pb::Payload payload);
  // Applies `change` to the experiment's study, which is loaded if need be, and carries out the effects.
  Status Change(uint64_t id, const std::function<Status(tuning::Study&)>& change);
  // Call when a chunk of a job's output has been stored. If the job is a trial, its metrics are read again.
  void OnStored(const pb::LogAck& ack);

  // Null if the experiment is not in memory. The study is ahead of the store while a batch is open.
  [[nodiscard]] const tuning::Study* Find(uint64_t id) const;

 private:
  struct Live {
    tuning::Study study;
    std::unique_ptr<net::Timer> retry;
    // No trial starts until a suggestion, a commit or a retry has come.
    bool is_waiting = false;
    // The open batch has had its share of the jobs to cancel or remove.
    bool has_had_slice = false;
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
  void RemoveJob(uint64_t id);
  void GoOn(uint64_t id);
  void Start(uint64_t id, const tuning::Suggestion& suggestion);
  Status SubmitTrial(tuning::Study& study, const tuning::Suggestion& suggestion);

  net::Executor& loop_;
  Engine& engine_;
  JobMetrics& metrics_;
  std::map<uint64_t, Live> live_;
  // The unfinished trials, by job id.
  std::map<uint64_t, Link> links_;
  net::Worker suggest_worker_{loop_};
};

}  // namespace muster::scheduler
