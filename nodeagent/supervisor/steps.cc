#include "nodeagent/supervisor/steps.h"

#include <unistd.h>

#include "common/base/format.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {

Status Steps::Launch(const pb::Start& start) {
  if (std::ranges::any_of(start.processes(), &pb::ProcessLaunch::pty))
    MUSTER_TRY(step_io_socket_.Listen(context_.dir.StepIoPath()));
  steps_.try_emplace(0, context_, start).first->second.Launch(context_.exec_env);
  changed_ = true;
  return {};
}

void Steps::Reconcile() {
  const auto list = context_.dir.ReadSteps();
  if (!list.ok()) return;
  std::set<uint32_t> kept = {0};
  for (const pb::Steps::Wanted& wanted : list->wanted()) {
    if (!kept.insert(wanted.number()).second) continue;
    if (!steps_.contains(wanted.number())) Add(wanted);
    steps_.at(wanted.number()).Obey(wanted);
  }
  changed_ |= 0 < std::erase_if(steps_, [&](const auto& entry) {
                const auto& [number, step] = entry;
                if (kept.contains(number) || !step.status().ended()) return false;
                for (const pb::Process& process : step.status().processes())
                  unlink(context_.dir.SpoolPath(number, process.rank()).c_str());
                // A repeated order may have left it.
                (void)context_.dir.TakeStart(number);
                return true;
              });
}

void Steps::Add(const pb::Steps::Wanted& wanted) {
  auto start = context_.dir.TakeStart(wanted.number());
  if (stopping_ || (!start.ok() && wanted.has_stop_after_s()))
    start = Error{ErrorCode::kFailed, "it was stopped before it started"};
  if (!seen_.insert(wanted.number()).second)
    start = Error{ErrorCode::kFailed, "it has run before, and its outcome is lost"};
  pb::Start empty;
  empty.set_step(wanted.number());
  Step& step =
      steps_.try_emplace(wanted.number(), context_, start.ok() ? std::move(*start) : empty).first->second;
  if (const Status begun = start.ok() ? Begin(step) : start.error(); !begun.ok()) step.Fail(begun.error());
  changed_ = true;
}

Status Steps::Begin(Step& step) {
  MUSTER_TRY(CheckNotExpired(context_.plan));
  size_t entries = 0;
  for (const auto& [number, other] : steps_) entries += 1 + other.start().processes_size();
  MUSTER_TRY(context_.dir.ReserveStatus(context_.plan, entries));
  MUSTER_TRY(step_io_socket_.Listen(context_.dir.StepIoPath()));
  if (!step.start().command().has_container()) {
    step.Launch(context_.exec_env);
    return {};
  }
  MUSTER_ASSIGN(const auto view, containers_.Request(step.start().command().container()));
  awaited_[step.start().step()] = view;
  LaunchInContainers();
  return {};
}

void Steps::LaunchInContainers() {
  std::erase_if(awaited_, [&](const auto& entry) {
    const auto& [number, view] = entry;
    const auto step = steps_.find(number);
    if (step == steps_.end() || !step->second.awaits_launch()) return true;
    if (!view->exec_env && view->failure.empty()) return false;
    view->exec_env ? step->second.Launch(*view->exec_env)
                   : step->second.Fail({ErrorCode::kFailed, view->failure});
    return changed_ = true;
  });
}

void Steps::Watch(std::vector<pollfd>& watched, Step::Clock::time_point& deadline) {
  for (auto& [number, step] : steps_) step.Watch(watched, deadline);
  containers_.Watch(watched);
  step_io_socket_.Watch(watched);
}

bool Steps::OnPoll(std::span<const pollfd> watched) {
  bool grew = false;
  for (auto& [number, step] : steps_) grew |= step.OnPoll(watched);
  containers_.TakeReports();
  LaunchInContainers();
  return grew;
}

void Steps::ServeStepIo() {
  step_io_socket_.Serve([&](const pb::StepIoOrder& order) -> std::optional<pb::ExchangeResult> {
    const auto step = steps_.find(order.step());
    if (step != steps_.end() && !step->second.awaits_launch()) return step->second.Answer(order.exchange());
    // It has been forgotten, or is yet to come.
    if (step == steps_.end() && seen_.contains(order.step())) return StepIo().Answer(order.exchange());
    return std::nullopt;
  });
}

const pb::Process* Steps::OnExit(pid_t pid, int wait_status) {
  for (auto& [number, step] : steps_) {
    const pb::Process* process = step.OnExit(pid, wait_status);
    changed_ |= process != nullptr;
    if (process != nullptr) return process;
  }
  return nullptr;
}

bool Steps::Advance() {
  // An exchange may take a step's last output, and a step's end may answer an exchange. Nothing would wake
  // the supervisor for either, so both go on until a step has nothing more to do.
  for (bool has_moved = true; has_moved; changed_ |= has_moved) {
    ServeStepIo();
    has_moved = false;
    for (auto& [number, step] : steps_) has_moved |= step.Advance();
  }
  return std::exchange(changed_, false);
}

void Steps::Signal(int number, pb::Audience::Value audience) {
  const bool to_tasks = audience == pb::Audience::TASKS || audience == pb::Audience::SCRIPT_AND_TASKS;
  for (const auto& [step_number, step] : steps_) {
    if (step_number == 0 && audience != pb::Audience::TASKS)
      step.Signal(number, audience == pb::Audience::COMMAND);
    if (to_tasks && step.start().kind() == pb::Step::SRUN) step.Signal(number);
  }
}

std::set<pid_t> Steps::Stop(bool with_term) {
  stopping_ = true;
  std::set<pid_t> groups;
  for (auto& [number, step] : steps_) {
    for (const pb::Process& process : step.status().processes()) {
      if (!process.has_exit_code()) groups.insert(static_cast<pid_t>(process.pid()));
    }
    if (!step.status().ended()) step.Stop(with_term);
  }
  return groups;
}

bool Steps::AnyRunning() const {
  return std::ranges::any_of(steps_, [](const auto& entry) { return entry.second.AnyRunning(); });
}

bool Steps::AnyOthers() const {
  return std::ranges::any_of(
      steps_, [](const auto& entry) { return entry.first != 0 && !entry.second.status().ended(); });
}

void Steps::ForEach(void (Step::*act)()) {
  for (auto& [number, step] : steps_) (step.*act)();
}

bool Steps::CloseCopies(Millis patience) {
  return std::ranges::all_of(steps_, [&](auto& entry) { return entry.second.CloseCopies(patience); });
}

bool Steps::stalled() const {
  return std::ranges::any_of(steps_, [](const auto& entry) { return entry.second.stalled(); });
}

void Steps::Describe(pb::ReplicaStatus& status) const {
  status.clear_steps();
  for (const auto& [number, step] : steps_) {
    if (number == 0) *status.mutable_processes() = step.status().processes();
    if (number != 0) *status.add_steps() = step.status();
  }
}

}  // namespace muster::supervisor
