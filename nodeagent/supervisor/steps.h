// All of a replica's steps. Each step starts at most once.
#pragma once

#include <map>
#include <set>

#include "nodeagent/supervisor/step.h"
#include "nodeagent/supervisor/step_containers.h"
#include "nodeagent/supervisor/step_io_socket.h"

namespace muster::supervisor {

class Steps {
 public:
  explicit Steps(StepContext context) : context_(context) {}

  // Launches step 0. Call it before any other step starts.
  Status Launch(const pb::Start& start);
  // Step 0, or null before Launch.
  Step* command() { return steps_.empty() ? nullptr : &steps_.begin()->second; }
  // Starts, stops, signals and forgets steps, as the file `steps` in the replica's directory says.
  void Reconcile();

  void Watch(std::vector<pollfd>& watched, Step::Clock::time_point& deadline);
  // Handles the result of the poll that Watch prepared. Returns whether a spool grew.
  bool OnPoll(std::span<const pollfd> watched);
  // Records the exit of a reaped child. Returns its process, or null if `pid` is of no step.
  const pb::Process* OnExit(pid_t pid, int wait_status);
  // Serves step I/O and advances every step. Returns whether the status has changed since the last call.
  bool Advance();

  void Signal(int number, pb::Audience::Value audience);
  // Stops all steps, and lets no more start. Returns the process groups that were still running.
  std::set<pid_t> Stop(bool with_term = true);
  [[nodiscard]] bool AnyRunning() const;
  // Whether any step other than step 0 has not ended.
  [[nodiscard]] bool AnyOthers() const;
  void ForEach(void (Step::*act)());
  // As in Output.
  bool CloseCopies(Millis patience);
  [[nodiscard]] bool stalled() const;
  [[nodiscard]] const StepContainers& containers() const { return containers_; }
  [[nodiscard]] const StepContext& context() const { return context_; }
  // Writes the steps' processes and states into `status`.
  void Describe(pb::ReplicaStatus& status) const;

 private:
  void Add(const pb::Steps::Wanted& wanted);
  Status Begin(Step& step);
  void LaunchInContainers();
  void ServeStepIo();

  StepContext context_;
  std::map<uint32_t, Step> steps_;
  std::set<uint32_t> seen_;
  StepContainers containers_{context_};
  // By the numbers of the steps that wait for them.
  std::map<uint32_t, std::shared_ptr<const StepContainers::View>> awaited_;
  StepIoSocket step_io_socket_;
  bool stopping_ = false;
  bool changed_ = false;
};

}  // namespace muster::supervisor
