#include "nodeagent/pmi/ranks.h"

#include <unistd.h>

#include <atomic>
#include <thread>

#include "common/base/format.h"
#include "common/os/files.h"
#include "nodeagent/contract/pmi_contract.h"

namespace muster::pmi {

namespace {

int error_pipe = -1;
int unfinished_file = -1;

}  // namespace

void ReportToSupervisor() {
  error_pipe = supervisor::kPmiErrorFd;
  unfinished_file = supervisor::kPmiUnfinishedFd;
}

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
  if (--connections_ < active_.size() && !IsAlone()) FailStep(supervisor::kPmiLostRank);
}

void Ranks::OnInit(uint32_t rank) {
  const std::lock_guard lock(mutex_);
  if (!active_.insert(rank).second && !IsAlone())
    FailStep(Format(
        "two processes of task {} have called MPI_Init; start a task for each, or pass --mpi=none", rank));
  ReportUnfinished();
  have_met_ |= step_.parts_size() == 1 && std::cmp_equal(active_.size(), part().ranks_size());
}

void Ranks::OnFinalize(uint32_t rank) {
  const std::lock_guard lock(mutex_);
  active_.erase(rank);
  ReportUnfinished();
  // The tasks may run a further program.
  have_met_ &= !active_.empty();
}

void Ranks::OnAbort(uint32_t rank, const std::string& code) const {
  if (!IsAlone()) FailStep(Format("task {} has called MPI_Abort with {}", rank, code));
}

void Ranks::ReportUnfinished() const {
  if (unfinished_file >= 0 && step_.parts_size() > 1 && ftruncate(unfinished_file, std::ssize(active_)) != 0)
    FailStep(SystemError("cannot keep count of MPI's ranks").Line());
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
