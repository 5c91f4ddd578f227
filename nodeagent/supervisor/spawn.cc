#include "nodeagent/supervisor/spawn.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/text.h"

namespace muster::supervisor {
namespace {

void Overlay(Environment& environment, const google::protobuf::Map<std::string, std::string>& layer) {
  for (const auto& [name, value] : layer) environment[name] = value;
}

Environment UserEnvironment(const pb::SupervisorPlan& plan) {
  Environment environment;
  Overlay(environment, plan.login_env());
  Overlay(environment, plan.prepare().payload().environment());
  Overlay(environment, plan.prepare().env());
  return environment;
}

Environment FinalEnvironment(const pb::SupervisorPlan& plan, const pb::Start& start,
                             const pb::ProcessLaunch& launch) {
  Environment environment = UserEnvironment(plan);
  // Listed, so that a job submitted from this one can tell them from the user's choices.
  std::vector<std::string> defaulted;
  for (const auto& [name, value] : Environment(start.default_env().begin(), start.default_env().end())) {
    if (environment.try_emplace(name, value).second) defaulted.push_back(name + "=" + value);
  }
  environment["MUSTER_DEFAULTED"] = Join(defaulted, " ");
  environment["PWD"] = WorkDir(plan);
  Overlay(environment, start.env());
  Overlay(environment, launch.env());
  Overlay(environment, plan.node_env());
  return environment;
}

struct Image {
  std::string program;
  std::vector<std::string> args;
  std::vector<std::string> environment;
};

// In the child. Returns only on failure, with errno set.
void Become(Image& image, int output_fd, pid_t supervisor) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor || dup2(output_fd, STDOUT_FILENO) < 0 || dup2(output_fd, STDERR_FILENO) < 0) {
    return;
  }
  execve(image.program.c_str(), ToArgv(image.args).data(), ToArgv(image.environment).data());
  if (errno != ENOEXEC) return;
  // A script without a #! line, which a shell would run too.
  image.args[0] = image.program;
  image.args.insert(image.args.begin(), "/bin/sh");
  execve("/bin/sh", ToArgv(image.args).data(), ToArgv(image.environment).data());
}

Error ExecError(const std::string& program) {
  if (errno != ENOENT) return SystemError("cannot run " + Quoted(program));
  return {ErrorCode::kNotFound, "the interpreter that " + Quoted(program) + " names does not exist",
          "check its #! line, and that it has no Windows line ends"};
}

}  // namespace

int LaunchExitCode(const Error& error) { return error.code == ErrorCode::kNotFound ? 127 : 126; }

std::string WorkDir(const pb::SupervisorPlan& plan) {
  const auto home = plan.login_env().find("HOME");
  return !plan.prepare().chdir().empty() || home == plan.login_env().end() ? plan.prepare().chdir()
                                                                           : home->second;
}

Status Prepare(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  const pb::Prepare& prepare = plan.prepare();
  if (chdir(WorkDir(plan).c_str()) != 0) {
    return Error{ErrorCode::kFailed, SystemError("cannot enter " + Quoted(WorkDir(plan))).message,
                 "pass --chdir with a directory that every node has"};
  }
  MUSTER_TRY(FindProgram(prepare.program(), UserEnvironment(plan)["PATH"], WorkDir(plan)));
  for (const std::string& path : prepare.make_dirs()) MUSTER_TRY(MakeDirs(path));
  if (prepare.script_path().empty()) return {};
  const std::string script = Resolve(dir.path(), prepare.script_path());
  MUSTER_TRY(MakeDirs(DirName(script)));
  return WriteFile(script, prepare.payload().script(), 0700);
}

Result<pid_t> Spawn(const pb::SupervisorPlan& plan, const pb::Start& start, const pb::ProcessLaunch& launch,
                    int output_fd) {
  Environment environment = FinalEnvironment(plan, start, launch);
  Image image{.args = {start.args().begin(), start.args().end()}};
  MUSTER_ASSIGN(image.program, FindProgram(image.args.at(0), environment["PATH"], WorkDir(plan)));
  for (const auto& [name, value] : environment) image.environment.push_back(name + "=" + value);

  // A successful exec closes it unwritten.
  MUSTER_ASSIGN(Pipe failure, MakePipe());
  const pid_t supervisor = getpid();
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot fork");
  int error = 0;
  if (pid == 0) {
    Become(image, output_fd, supervisor);
    error = errno;
    _exit(write(failure.write.get(), &error, sizeof(error)) > 0 ? 1 : 2);
  }
  failure.write.Close();
  if (read(failure.read.get(), &error, sizeof(error)) <= 0) return pid;
  waitpid(pid, nullptr, 0);
  errno = error;
  return ExecError(image.program);
}

}  // namespace muster::supervisor
