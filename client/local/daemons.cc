#include "client/local/daemons.h"

#include <fcntl.h>

#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/daemon/daemon.h"

namespace muster::local {
namespace {

constexpr Millis kStartTimeout = std::chrono::seconds(60);
constexpr Millis kStopTimeout = std::chrono::seconds(10);
constexpr Millis kSupervisorTimeout = std::chrono::seconds(60);
constexpr size_t kMaxTextBytes = 65536;

bool IsSupervisorBelow(const std::string& pid, const std::string& dir) {
  const auto line = ReadFile("/proc/" + pid + "/cmdline", kMaxTextBytes);
  if (!line.ok()) return false;
  const auto args = Split(*line, '\0');
  return args.size() > 1 && args[0].ends_with("/muster-supervisor") &&
         DirName(DirName(DirName(args[1]))) == dir;
}

// A process keeps its lock for a moment after a KILL.
bool IsKilled(pid_t pid) {
  constexpr std::string_view kPending = "ShdPnd:";
  const auto status = ReadFile(Format("/proc/{}/status", pid), kMaxTextBytes);
  const size_t at = status.ok() ? status->find(kPending) : std::string::npos;
  return at == std::string::npos ||
         (std::strtoull(&(*status)[at + kPending.size()], nullptr, 16) & (1U << (SIGKILL - 1))) != 0;
}

}  // namespace

Status Daemon::Ensure(const std::string& config, const std::string& user_config) {
  const std::string path = base_ + ".yaml";
  const auto present = ReadFile(path, kMaxTextBytes);
  if (!present.ok() || *present != config) {
    Stop();
    MUSTER_TRY(WriteFile(path, config));
  }
  if (const auto running = FindDaemon(state_dir_);
      running && !(IsKilled(running->pid()) && running->AwaitExit(kStopTimeout))) {
    pid_ = running->pid();
    return {};
  }
  MUSTER_ASSIGN(const Fd log, Open(base_ + ".log", O_WRONLY | O_CREAT | O_APPEND));
  std::vector<std::string> options = options_;
  options.insert(options.end(), {"--config", path});
  if (!user_config.empty()) options.push_back("--config=" + user_config);
  return Spawn(options, log.get());
}

Status Daemon::RunOnce(const std::vector<std::string>& options) {
  MUSTER_TRY(Spawn(options, -1));

  MUSTER_TRY(AwaitReady());
  // It holds its lock until it has gone.
  if (const auto process = ProcessHandle::Open(pid_); process.ok()) (void)process->AwaitExit(kStopTimeout);
  return {};
}

Status Daemon::Spawn(const std::vector<std::string>& options, int log_fd) {
  MUSTER_ASSIGN(const std::string program, SiblingProgram(program_));
  MUSTER_ASSIGN(Pipe ready, MakePipe());
  std::vector<std::string> args = {program, "--ready-fd", "3"};
  args.insert(args.end(), options.begin(), options.end());
  MUSTER_ASSIGN(pid_, SpawnDetached(args, {-1, log_fd, log_fd, ready.write.get()}, true));
  ready_ = std::move(ready.read);
  return {};
}

Result<pid_t> Daemon::AwaitReady() {
  const Fd ready = std::move(ready_);
  if (!ready.valid()) return pid_;
  const Error silent{ErrorCode::kFailed, Format("{} did not get ready", program_), "see " + base_ + ".log"};
  if (!AwaitReadable(ready.get(), kStartTimeout)) return silent;
  MUSTER_ASSIGN(const std::string word, ReadAll(ready.get(), kMaxTextBytes));
  MUSTER_TRY(ParseReadyReport(word, silent));
  return pid_;
}

pid_t Daemon::pid() const {
  const auto running = FindDaemon(state_dir_);
  return running ? running->pid() : 0;
}

void Daemon::Stop(Millis grace) const {
  const auto running = FindDaemon(state_dir_);
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (!running) return;
    running->Signal(signal);
    running->Signal(SIGCONT);
    if (running->AwaitExit(signal == SIGTERM ? grace : kStopTimeout)) return;
  }
}

Status Daemon::Remove() const {
  Stop();
  for (const std::string& path : {base_ + ".yaml", base_ + ".log", state_dir_}) MUSTER_TRY(RemoveTree(path));
  return {};
}

void StopSupervisors(const std::string& dir) {
  const auto pids = ListDir("/proc");
  if (!pids.ok()) return;
  std::vector<ProcessHandle> supervisors;
  for (const std::string& pid : *pids) {
    const auto number = ParseDigits(pid);
    if (!number || !IsSupervisorBelow(pid, dir)) continue;
    auto handle = ProcessHandle::Open(static_cast<pid_t>(*number));
    // If it still looks the same, the handle is for that very process.
    if (!handle.ok() || !IsSupervisorBelow(pid, dir)) continue;
    handle->Signal(SIGTERM);
    supervisors.push_back(std::move(*handle));
  }
  for (const ProcessHandle& supervisor : supervisors) (void)supervisor.AwaitExit(kSupervisorTimeout);
}

}  // namespace muster::local
