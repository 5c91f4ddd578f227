#include "nodeagent/pmi/ranks.h"

#include <atomic>
#include <thread>

#include "common/base/format.h"
#include "common/os/files.h"

namespace muster::pmi {

namespace {

int error_pipe = -1;

}  // namespace

void ReportErrorsTo(int fd) { error_pipe = fd; }

void FailStep(const std::string& error) {
  static std::atomic_flag has_failed;
  if (error_pipe < 0 || has_failed.test_and_set()) return;
  std::thread([error] {
    // The rank that is at fault may first say why, and exit with its own code.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    (void)WriteAll(error_pipe, error);
  }).detach();
}

void Ranks::OnOpened() {
  const std::lock_guard lock(mutex_);
  ++connections_;
}

void Ranks::OnClosed() {
  const std::lock_guard lock(mutex_);
  if (--connections_ < active_.size() && !IsAlone()) FailStep("an MPI rank has ended without MPI_Finalize");
}

void Ranks::OnInit(uint32_t rank) {
  const std::lock_guard lock(mutex_);
  if (!active_.insert(rank).second && !IsAlone())
    FailStep(Format(
        "two processes of task {} have called MPI_Init; start a task for each, or pass --mpi=none", rank));
  have_met_ |= step_.parts_size() == 1 && std::cmp_equal(active_.size(), part().ranks_size());
}

void Ranks::OnFinalize(uint32_t rank) {
  const std::lock_guard lock(mutex_);
  active_.erase(rank);
  // The tasks may run a further program.
  have_met_ &= !active_.empty();
}

void Ranks::OnAbort(uint32_t rank, const std::string& code) const {
  if (!IsAlone()) FailStep(Format("task {} has called MPI_Abort with {}", rank, code));
}

void Ranks::OnGathered() {
  const std::lock_guard lock(mutex_);
  have_met_ = true;
}

bool Ranks::IsStarting() const {
  const std::lock_guard lock(mutex_);
  return !active_.empty() && !have_met_;
}

}  // namespace muster::pmi
