#include "nodeagent/upkeep/rebooter.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/logging/logging.h"
#include "common/os/process.h"
#include "nodeagent/contract/run_capture.h"

namespace muster::agent {
namespace {

// Descriptor 3 holds a lock on the script's directory.
constexpr const char* kRunScript = R"(timeout --kill-after 10 3600 /bin/sh "${0%/*}/command" 3>&-
echo $? > "${0%/*}/status"
)";

// `dir` is locked until the command has ended.
Result<pid_t> StartCommand(const Config& config, const std::string& command, const std::string& dir) {
  MUSTER_TRY(RemoveTree(DirName(dir)));
  MUSTER_TRY(MakeDirs(dir));
  MUSTER_TRY(WriteFile(dir + "/command", command));
  MUSTER_TRY(WriteFile(dir + "/run", kRunScript));
  MUSTER_ASSIGN(const Fd output, Open(dir + "/output", O_WRONLY | O_CREAT));
  MUSTER_ASSIGN(const Fd lock, Open(dir, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX) != 0) return SystemError("cannot lock " + dir);
  std::vector<std::string> args = {"/usr/bin/env", "MUSTER_NODE=" + config.name};
  // systemd kills all that is in a unit's cgroup when the unit stops.
  if (config.is_service) args.insert(args.end(), {"systemd-run", "--quiet", "--scope", "--collect"});
  args.insert(args.end(), {"/bin/sh", dir + "/run"});
  return SpawnDetached(args, {-1, output.get(), output.get(), lock.get()}, true);
}

std::string LastLineOf(const std::string& path) {
  constexpr uint64_t kTailBytes = 4096;
  const auto file = Open(path, O_RDONLY);
  const auto size = file.ok() ? FileSize(file->get()) : file.error();
  if (!size.ok()) return "";
  const auto tail = ReadAt(file->get(), *size - std::min(*size, kTailBytes), std::min(*size, kTailBytes));
  return tail.ok() ? Shorten(Printable(Split(Trim(*tail), '\n').back()), 200) : "";
}

}  // namespace

void Rebooter::Obey(const pb::RebootOrder& order) {
  if (std::exchange(id_, order.id()) == order.id()) return result_ ? report_(*result_) : void();
  result_.reset();
  if (config_.reboot_command.empty()) return Answer("its agent has no reboot_command");
  net::RunOn(
      worker_, loop_, [this, order] { return RunCommandOnce(order); },
      [this](const std::string& failure) {
        Answer(failure);
        if (!failure.empty() || result_.value().stays_up()) return;
        log::Info("rebooting, by the scheduler's order");
        net::RunOn(
            worker_, loop_,
            [this] {
              return RunSiteCommand(config_.reboot_command, {{"MUSTER_NODE", config_.name}},
                                    std::chrono::minutes(5));
            },
            [this](const std::string& error) {
              if (!error.empty()) Answer("its reboot_command failed: " + error);
            });
      });
}

// The command may restart this agent, as an upgrade of its package does. So it runs apart from the agent, and
// leaves its outcome in files.
std::string Rebooter::RunCommandOnce(const pb::RebootOrder& order) const {
  if (order.command().empty()) return "";
  const std::string dir = Format("{}/{}", RebootNote(config_), order.id());
  const auto pid = Exists(dir) ? Result<pid_t>(0) : StartCommand(config_, order.command(), dir);
  if (!pid.ok()) return pid.error().message;
  if (const auto lock = Open(dir, O_RDONLY | O_DIRECTORY); lock.ok())
    TEMP_FAILURE_RETRY(flock(lock->get(), LOCK_EX));
  if (*pid != 0) waitpid(*pid, nullptr, 0);
  const auto status = ReadFile(dir + "/status", 1024);
  if (status.ok() && Trim(*status) == "0") return "";
  const std::string last = LastLineOf(dir + "/output");
  if (!status.ok()) return Format("the command was killed{}{}", last.empty() ? "" : ": ", last);
  if (Trim(*status) == "124") return "the command did not end within 1h";
  return "the command failed: " + (last.empty() ? Format("it exited with code {}", Trim(*status)) : last);
}

void Rebooter::Answer(const std::string& error) {
  pb::RebootResult& result = result_.emplace();
  result.set_id(id_);
  result.set_error(error);
  result.set_stays_up(config_.reboot_command == kNoReboot);
  report_(result);
}

}  // namespace muster::agent
