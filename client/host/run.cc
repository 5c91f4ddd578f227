#include "client/host/run.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/daemon/daemon.h"

namespace muster::host {
namespace {

constexpr size_t kMaxOutputBytes = size_t{16} << 20;

struct Ended {
  bool succeeded;
  std::string output;
  std::string errors;
  // What it wrote to descriptor 3.
  std::string word;
};

// Files in memory, unlike pipes, never fill up.
Result<Ended> RunToEnd(const std::vector<std::string>& args, const std::string& input) {
  std::array<Fd, 4> files;
  std::vector<int> fds;
  for (Fd& file : files) {
    file = Fd(memfd_create("muster", MFD_CLOEXEC));
    if (!file.valid()) return SystemError("cannot run " + args[0]);
    fds.push_back(file.get());
  }
  MUSTER_TRY(WriteAt(fds[0], 0, input));
  MUSTER_ASSIGN(const pid_t pid, SpawnDetached(args, fds, true));
  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  Ended ended{.succeeded = status == 0};
  const auto read = [](int fd) -> Result<std::string> {
    MUSTER_ASSIGN(const uint64_t size, FileSize(fd));
    return ReadAt(fd, 0, std::min<uint64_t>(size, kMaxOutputBytes));
  };
  MUSTER_ASSIGN(ended.output, read(fds[1]));
  MUSTER_ASSIGN(ended.errors, read(fds[2]));
  MUSTER_ASSIGN(ended.word, read(fds[3]));
  return ended;
}

Error Failure(const std::string& command, const Ended& ended) {
  return {ErrorCode::kFailed,
          Format("`{}` failed: {}", command, ReplaceAll(std::string(Trim(ended.errors)), "\n", " "))};
}

}  // namespace

Result<std::string> RunTool(std::vector<std::string> args) {
  const std::string command = Join(args, " ");
  const auto program = FindProgram(args[0], "/usr/sbin:/usr/bin:/sbin:/bin", "/");
  if (!program.ok()) return Error{ErrorCode::kNotFound, "this host has no " + args[0], "install it"};
  args[0] = *program;
  MUSTER_ASSIGN(const Ended ended, RunToEnd(args, ""));
  if (!ended.succeeded) return Failure(command, ended);
  return std::string(Trim(ended.output));
}

Result<std::string> RunDaemon(const std::string& program, std::vector<std::string> options,
                              const std::string& input) {
  MUSTER_ASSIGN(const std::string path, SiblingProgram(program));
  options.insert(options.begin(), {path, "--ready-fd", "3"});
  MUSTER_ASSIGN(Ended ended, RunToEnd(options, input));
  MUSTER_TRY(ParseReadyReport(ended.word, Failure(program, ended)));
  return std::move(ended.output);
}

}  // namespace muster::host
