#pragma once

#include <map>
#include <set>

#include "nodeagent/supervisor/stage_link.h"
#include "nodeagent/supervisor/step.h"
#include "nodeagent/supervisor/step_io_socket.h"

namespace muster::supervisor {

// All of a replica's steps. Each starts at most once.
class Steps {
 public:
  explicit Steps(StepContext context) : context_(context) {}

  // Step 0, before any other.
  Status Launch(const pb::Start& start);
  // Null before that.
  Step* command() { return steps_.empty() ? nullptr : &steps_.begin()->second; }
  // Starts, stops, signals and forgets, as the file `steps` says.
  void Reconcile();

  void Watch(std::vector<pollfd>& watched, Step::Clock::time_point& deadline);
  // Whether a spool grew.
  bool OnPoll(std::span<const pollfd> watched);
  // Null unless the process is a step's.
  const pb::Process* OnExit(pid_t pid, int wait_status);
  // Whether the status has changed since this was last called.
  bool Advance();

  void Signal(int number, pb::Audience::Value audience);
  // No more start after this. Returns the process groups that it has sent TERM.
  std::set<pid_t> Stop(bool with_term = true);
  [[nodiscard]] bool AnyRunning() const;
  // It has steps after step 0 that have not ended.
  [[nodiscard]] bool AnyOthers() const;
  void ForEach(void (Step::*act)());
  [[nodiscard]] bool stalled() const;
  void Describe(pb::ReplicaStatus& status) const;

 private:
  // One that steps name. It lasts as long as the replica, so the next step finds it ready.
  struct Container {
    StageLink stager;
    std::optional<pb::ExecEnvironment> exec_env;
  };

  void Add(const pb::Steps::Wanted& wanted);
  Status Begin(Step& step);
  Status MakeContainer(const pb::Container& spec, Container& container);
  void TakeContainerReports();
  void ServeStepIo();

  StepContext context_;
  std::map<uint32_t, Step> steps_;
  std::set<uint32_t> seen_;
  // By the bytes of its spec.
  std::map<std::string, Container> containers_;
  uint32_t containers_made_ = 0;
  StepIoSocket step_io_socket_;
  bool stopping_ = false;
  bool changed_ = false;
};

}  // namespace muster::supervisor
