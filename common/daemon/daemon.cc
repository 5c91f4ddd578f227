#include "common/daemon/daemon.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/daemon/systemd.h"
#include "common/logging/logging.h"

namespace muster {
namespace {

std::string LockPath(const std::string& state_dir) { return state_dir + "/lock"; }

// The program's name, and its --config options.
std::vector<std::string>& OwnArguments() {
  static std::vector<std::string> arguments;
  return arguments;
}

struct flock WholeFile() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return lock;
}

pid_t LockHolder(int fd) {
  struct flock lock = WholeFile();
  return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

// Each agent and each client costs the scheduler descriptors, and each process its agent.
void RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Status Run(const DaemonProgram& program, const std::vector<std::string>& args, Fd& ready_fd) {
  std::vector<Flag> flags = {{.name = "config",
                              .value = "FILE",
                              .help = "The configuration; a later file overrides an earlier one (default: " +
                                      program.default_config + ", if it exists)"},
                             {.name = "check", .help = "Only check the configuration"},
                             {.name = "ready-fd",
                              .value = "N",
                              .help = "Write 'ready' or an error to this descriptor, then close it"},
                             {.name = "version", .help = "Print the version"},
                             HelpFlag()};
  flags.insert(flags.begin(), program.flags.begin(), program.flags.end());
  MUSTER_ASSIGN(const ParsedFlags given, ParseFlags(flags, args, FlagOrder::kAnywhere));
  if (given.Has("help")) {
    return WriteAll(STDOUT_FILENO, Format("{}\n\nUsage: {} [OPTIONS]\n\n{}", program.summary, program.name,
                                          FlagHelp(flags)));
  }
  if (given.Has("version")) return WriteAll(STDOUT_FILENO, Format("{} {}\n", program.name, kVersion));
  if (!given.words.empty()) return Invalid(program.name + " takes no arguments", "see --help");
  if (given.Has("ready-fd")) {
    MUSTER_ASSIGN(const int64_t number, given.Integer("ready-fd", 3, 1023));
    ready_fd = Fd(static_cast<int>(number));
  }
  DaemonStart start{{}, given.Has("check"), given, [&ready_fd] {
                      if (ready_fd.valid()) (void)WriteAll(ready_fd.get(), kDaemonReady);
                      ready_fd.Close();
                    }};
  for (const ParsedFlags::Given& flag : given.given) {
    if (flag.name == "config") start.config_paths.push_back(flag.value);
  }
  OwnArguments() = {program.name};
  for (const std::string& path : start.config_paths)
    OwnArguments().insert(OwnArguments().end(), {"--config", path});
  if (!given.Has("config") && Exists(program.default_config)) start.config_paths = {program.default_config};
  std::signal(SIGPIPE, SIG_IGN);
  RaiseFileLimit();
  MUSTER_TRY(program.run(start));
  start.ready();
  return {};
}

}  // namespace

Result<Fd> LockStateDir(const std::string& state_dir) {
  // An agent may have its own beside it, which users must reach.
  MUSTER_TRY(MakeDirs(DirName(state_dir), 0755));
  MUSTER_TRY(MakeDirs(state_dir));
  MUSTER_ASSIGN(Fd file, Open(LockPath(state_dir), O_RDWR | O_CREAT));
  struct flock lock = WholeFile();
  if (fcntl(file.get(), F_SETLK, &lock) != 0) {
    return Error{ErrorCode::kConflict, Format("process {} is using {}", LockHolder(file.get()), state_dir),
                 "stop it, or choose another state_dir"};
  }
  return file;
}

std::optional<ProcessHandle> FindDaemon(const std::string& state_dir) {
  const auto file = Open(LockPath(state_dir), O_RDONLY);
  const pid_t pid = file.ok() ? LockHolder(file->get()) : 0;
  if (pid <= 0) return std::nullopt;
  auto handle = ProcessHandle::Open(pid);
  // If it still holds the lock, the handle is for that very process.
  if (!handle.ok() || LockHolder(file->get()) != pid) return std::nullopt;
  return std::move(*handle);
}

Status ParseReadyReport(const std::string& word, Error otherwise) {
  if (word == kDaemonReady) return {};
  const size_t end = word.rfind('\n');
  if (end == std::string::npos) return otherwise;
  return Error{ErrorCode::kFailed, word.substr(0, end), word.substr(end + 1)};
}

void RestartDaemon() {
  std::vector<std::string> args = OwnArguments();
  const auto program = SiblingProgram(args.at(0));
  if (!program.ok()) log::Fatal(program.error().Line());
  args[0] = *program;
  // Asio's sockets would stay open.
  for (const std::string& name : NamesIn("/proc/self/fd")) {
    if (const auto fd = static_cast<int>(ParseDigits(name).value_or(0)); fd > STDERR_FILENO)
      fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  execv(args[0].c_str(), ToArgv(args).data());
  log::Fatal(SystemError("cannot run " + args[0]).Line());
}

int DaemonMain(const DaemonProgram& program, int argc, char** argv) {
  Fd ready_fd;
  const Status status = Run(program, {argv + 1, argv + argc}, ready_fd);
  if (status.ok()) return 0;
  log::Write(log::Level::kError, status.error().Line());
  systemd::ReportStatus(status.error().Line());
  if (ready_fd.valid()) (void)WriteAll(ready_fd.get(), status.error().message + "\n" + status.error().hint);
  return status.error().code == ErrorCode::kInvalid ? 2 : 1;
}

}  // namespace muster
