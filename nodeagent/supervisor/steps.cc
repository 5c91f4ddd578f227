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
  constexpr size_t kMaxContainers = 16;
  MUSTER_TRY(CheckNotExpired(context_.plan));
  size_t entries = 0;
  for (const auto& [number, other] : steps_) entries += 1 + other.start().processes_size();
  MUSTER_TRY(context_.dir.ReserveStatus(context_.plan, entries));
  MUSTER_TRY(step_io_socket_.Listen(context_.dir.StepIoPath()));
  if (!step.start().command().has_container()) {
    step.Launch(context_.exec_env);
    return {};
  }
  const pb::Container& spec = step.start().command().container();
  const std::string key = spec.SerializeAsString();
  if (!containers_.contains(key)) {
    if (containers_.size() == kMaxContainers)
      return Invalid(Format("a job's steps have at most {} containers", kMaxContainers));
    Container container;
    MUSTER_TRY(MakeContainer(spec, container));
    containers_[key] = std::move(container);
  }
  if (const auto& exec_env = containers_[key].exec_env) step.Launch(*exec_env);
  return {};
}

Status Steps::MakeContainer(const pb::Container& spec, Container& container) {
  const pb::Prepare& prepare = context_.plan.prepare();
  if (containers_made_++ == 0 && !NeedsStager(prepare)) {
    MUSTER_TRY(context_.job_user.MakeOwnedDir(context_.dir.UserDir()));
    MUSTER_TRY(context_.cgroups.stage.Create(StagerMemoryMib(prepare)));
  }
  pb::StagePlan plan;
  *plan.mutable_plan() = context_.plan;
  pb::Container& wanted = *plan.mutable_plan()->mutable_prepare()->mutable_container() = spec;
  wanted.set_registry_auth(prepare.container().registry_auth());
  wanted.set_image_tree(spec.image() == prepare.container().image() ? prepare.container().image_tree() : "");
  plan.set_replica_dir(context_.dir.path());
  plan.set_step_container(containers_made_);
  return container.stager.Start({&context_.cgroups.stage, context_.job_user.rights()}, plan);
}

// One that has failed is forgotten, so that the next step tries again.
void Steps::TakeContainerReports() {
  for (auto entry = containers_.begin(); entry != containers_.end();) {
    Container& container = entry->second;
    std::string failure;
    for (const pb::StageReport& report : container.stager.TakeReports()) {
      if (report.has_ready()) container.exec_env = report.ready();
      if (report.has_failure()) failure = report.failure().message();
    }
    if (failure.empty() && container.stager.fd() < 0)
      failure = "the process that made its container was killed";
    for (auto& [number, step] : steps_) {
      if (!step.awaits_launch() || (failure.empty() && !container.exec_env) ||
          step.start().command().container().SerializeAsString() != entry->first)
        continue;
      failure.empty() ? step.Launch(*container.exec_env) : step.Fail({ErrorCode::kFailed, failure});
      changed_ = true;
    }
    entry = failure.empty() ? std::next(entry) : containers_.erase(entry);
  }
}

void Steps::Watch(std::vector<pollfd>& watched, Step::Clock::time_point& deadline) {
  for (auto& [number, step] : steps_) step.Watch(watched, deadline);
  for (const auto& [key, container] : containers_) watched.push_back({container.stager.fd(), POLLIN, 0});
  step_io_socket_.Watch(watched);
}

bool Steps::OnPoll(std::span<const pollfd> watched) {
  bool grew = false;
  for (auto& [number, step] : steps_) grew |= step.OnPoll(watched);
  TakeContainerReports();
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
