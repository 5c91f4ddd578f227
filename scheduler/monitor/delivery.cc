#include "scheduler/monitor/delivery.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::monitor {
namespace {

Result<Fd> MemoryFile(std::string_view content) {
  Fd file(memfd_create("hook", MFD_CLOEXEC));
  if (!file.valid()) return SystemError("cannot make a file in memory");
  MUSTER_TRY(WriteAt(file.get(), 0, content));
  return file;
}

Status RunToEnd(std::vector<std::string> args, const std::vector<int>& fds) {
  MUSTER_ASSIGN(const pid_t pid, SpawnDetached(std::move(args), fds, true));
  const auto handle = ProcessHandle::Open(pid);
  const bool in_time = handle.ok() && handle->AwaitExit(kHookTimeout);
  // Until it is reaped, the number of its group cannot be another's.
  if (!in_time) kill(-pid, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (!in_time) return Error{ErrorCode::kFailed, "it was killed after " + FormatDuration(kHookTimeout)};
  if (status == 0) return {};
  return Error{ErrorCode::kFailed, Format("it exited with code {}",
                                          WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status))};
}

}  // namespace

Status Deliver(const scheduler::Hook& hook, const std::string& json, const Environment& variables) {
  MUSTER_ASSIGN(const Fd input, MemoryFile(json));
  std::vector<std::string> args = {"/usr/bin/env"};
  if (hook.url.empty()) {
    for (const auto& [name, value] : variables) args.push_back(Format("{}={}", name, value));
    args.insert(args.end(), {"/bin/sh", "-c", hook.command});
    return RunToEnd(std::move(args), {input.get(), STDERR_FILENO, STDERR_FILENO});
  }
  // curl knows the site's proxies and authorities. The address is often a secret, so it is no argument.
  MUSTER_ASSIGN(const Fd options, MemoryFile(Format("url = \"{}\"\n", hook.url)));
  args.insert(args.end(), {"curl", "--disable", "--globoff", "--config", "/dev/fd/3", "--silent",
                           "--show-error", "--fail", "--max-time", "5", "--retry", "3", "--retry-connrefused",
                           "--header", "Content-Type: application/json", "--data-binary", "@-"});
  return RunToEnd(std::move(args), {input.get(), -1, STDERR_FILENO, options.get()});
}

}  // namespace muster::monitor
