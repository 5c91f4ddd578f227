#include "nodeagent/contract/spawn.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/gpu_variables.h"

namespace muster::supervisor {
namespace {

// The host that a job was submitted on may have a directory that this one lacks.
bool CanBeTempDir(const std::string& path) {
  return path.empty() || (MakeDirs(path).ok() && access(path.c_str(), W_OK | X_OK) == 0);
}

Status MoveTo(const SpawnTarget& target, pid_t parent) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  setsid();
  if (target.cgroup != nullptr) MUSTER_TRY(target.cgroup->Enter());
  if (target.oom_score != 0)
    (void)cgroups::WriteControl("/proc/self/oom_score_adj", std::to_string(target.oom_score));
  const pb::ExecEnvironment* exec_env = target.exec_env;
  const bool has_container = exec_env != nullptr && exec_env->container_pid() != 0;
  // No file is read between this and the change of rights.
  if (target.namespaces != nullptr && !has_container) MUSTER_TRY(target.namespaces->Enter());
  if (const Rights* rights = target.rights; rights != nullptr) {
    if (setgroups(rights->groups.size(), rights->groups.data()) != 0 || setgid(rights->gid) != 0 ||
        setuid(rights->uid) != 0) {
      return SystemError("cannot become the job's user");
    }
  }
  if (has_container) MUSTER_TRY(EnterContainer(exec_env->container_pid()));
  // A change of rights would clear it.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  if (exec_env == nullptr || chdir(exec_env->work_dir().c_str()) == 0) return {};
  return Error{ErrorCode::kFailed, SystemError("cannot enter " + Quoted(exec_env->work_dir())).message,
               exec_env->container_pid() != 0
                   ? "pass --chdir with a directory that the image has, or --mount it"
                   : "pass --chdir with a directory that every node has, or --sync to send this one along"};
}

}  // namespace

// The container's processes are the supervisor's children like any others, so that signals, exits and
// limits are the same for both. Rights have been dropped, so a wrong pid gains nothing.
Status EnterContainer(uint32_t pid) {
  std::vector<Fd> spaces;
  for (const std::string_view kind : {"user", "ipc", "mnt"}) {
    // Root's container has no user namespace of its own.
    if (kind == "user" && geteuid() == 0) continue;
    auto space = Open(Format("/proc/{}/ns/{}", pid, kind), O_RDONLY);
    if (!space.ok()) return Error{ErrorCode::kFailed, "its container has gone: " + space.error().message};
    spaces.push_back(std::move(*space));
  }
  for (const Fd& space : spaces) {
    if (setns(space.get(), 0) != 0) return SystemError("cannot enter its container");
  }
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return {};
}

Status Namespaces::Enter() const {
  if ((user.valid() && setns(user.get(), CLONE_NEWUSER) != 0) || setns(mount.get(), CLONE_NEWNS) != 0 ||
      (forbids_setuid && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)) {
    return SystemError("cannot enter its mount namespace");
  }
  return {};
}

int LaunchExitCode(const Error& error) { return error.code == ErrorCode::kNotFound ? 127 : 126; }

Result<pid_t> Fork(const SpawnTarget& target, const std::function<Status()>& body) {
  // A successful exec closes it unwritten.
  MUSTER_ASSIGN(Pipe failure, MakePipe());
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot fork");
  if (pid == 0) {
    Status status = MoveTo(target, parent);
    if (status.ok()) status = body();
    if (status.ok()) _exit(0);
    const Error& error = status.error();
    std::signal(SIGPIPE, SIG_IGN);
    if (!WriteAll(failure.write.get(), static_cast<char>(error.code) + error.message + '\0' + error.hint)
             .ok())
      (void)WriteAll(target.late_error_fd, "muster: " + error.Line() + "\n");
    _exit(LaunchExitCode(error));
  }
  failure.write.Close();
  if (target.late_error_fd >= 0 && !AwaitReadable(failure.read.get(), std::chrono::seconds(1))) return pid;
  const auto word = ReadAll(failure.read.get(), size_t{1} << 20);
  if (!word.ok() || word->empty()) return pid;
  waitpid(pid, nullptr, 0);
  const auto parts = Split(std::string_view(*word).substr(1), '\0');
  return Error{static_cast<ErrorCode>(word->front()), std::string(parts.front()), std::string(parts.back())};
}

Status RunIn(const SpawnTarget& target, const std::function<Status()>& body) {
  MUSTER_ASSIGN(const pid_t pid, Fork(target, body));
  waitpid(pid, nullptr, 0);
  return {};
}

Error Exec(std::vector<std::string> args, Environment environment, int output_fd, int error_fd) {
  if (args.empty()) return {ErrorCode::kNotFound, "the image has no ENTRYPOINT or CMD", "give a command"};
  const auto here = CurrentDir();
  const auto program = FindProgram(args[0], environment.contains("PATH") ? environment.at("PATH") : "",
                                   here.ok() ? *here : "/");
  if (!program.ok()) return program.error();
  YieldToNcclFiles(environment);
  std::vector<std::string> assignments;
  for (const auto& [name, value] : environment)
    assignments.push_back(name + "=" + (name == "TMPDIR" && !CanBeTempDir(value) ? "/tmp" : value));
  if (dup2(output_fd, STDOUT_FILENO) < 0 || dup2(error_fd, STDERR_FILENO) < 0) {
    return SystemError("cannot pass on its output");
  }
  execve(program->c_str(), ToArgv(args).data(), ToArgv(assignments).data());
  if (errno == ENOEXEC) {
    // A script without a #! line, which a shell would run too.
    args[0] = *program;
    args.insert(args.begin(), "/bin/sh");
    execve("/bin/sh", ToArgv(args).data(), ToArgv(assignments).data());
  }
  if (errno != ENOENT) return SystemError("cannot run " + Quoted(*program));
  return {ErrorCode::kNotFound, "the interpreter that " + Quoted(*program) + " names does not exist",
          "check its #! line, and that it has no Windows line ends"};
}

}  // namespace muster::supervisor
