// Keeps track of this replica's MPI ranks, so that a program that has lost one is stopped instead of waiting
// for ever. Thread-safe.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "proto/job.pb.h"

namespace muster::pmi {

// Makes FailStep and Ranks use the descriptors of pmi_contract.h. Call it before any thread starts.
void ReportToSupervisor();
// Has the supervisor end the step with this error. Only the first call counts. Does not block.
void FailStep(const std::string& error);

class Ranks {
 public:
  // `own` is this replica's index in `step.parts()`.
  Ranks(pb::Step step, int own) : step_(std::move(step)), own_(own) {}

  [[nodiscard]] const pb::Step& step() const { return step_; }
  [[nodiscard]] int own() const { return own_; }
  [[nodiscard]] const pb::Step::Part& part() const { return step_.parts(own_); }

  // The connections of the ranks' processes.
  void OnOpened();
  void OnClosed();
  // MPI_Init, MPI_Finalize and MPI_Abort.
  void OnInit(uint32_t rank);
  void OnFinalize(uint32_t rank);
  void OnAbort(uint32_t rank, const std::string& code) const;
  // All of the step's ranks have met.
  void OnGathered();
  // Whether a rank waits in MPI_Init for others.
  [[nodiscard]] bool IsStarting() const;

 private:
  [[nodiscard]] bool IsAlone() const { return step_.shape().tasks() == 1; }
  void ReportUnfinished() const;

  const pb::Step step_;
  const int own_;
  mutable std::mutex mutex_;
  size_t connections_ = 0;
  // Those between MPI_Init and MPI_Finalize.
  std::set<uint32_t> active_;
  bool have_met_ = false;
};

}  // namespace muster::pmi
