#include "nodeagent/supervisor/login_env.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "nodeagent/contract/spawn.h"

namespace muster::supervisor {

Status AddLoginEnvironment(const pb::SupervisorPlan& plan, int warnings, Environment& environment) {
  constexpr Millis kLoginPatience = std::chrono::minutes(2);
  constexpr size_t kMaxListingBytes = size_t{1} << 20;
  const Environment login(plan.login_env().begin(), plan.login_env().end());
  // It ends what the profile prints.
  constexpr std::string_view kListingMark = "MUSTER-LOGIN-VARIABLES";
  // No pipe, as what the profile leaves running must not be waited for.
  const Fd listing(memfd_create("login", MFD_CLOEXEC));
  MUSTER_ASSIGN(const Fd nothing, Open("/dev/null", O_RDWR));
  const std::string line = Format("echo; echo {}; exec /usr/bin/env -0", kListingMark);
  std::vector<std::string> command = {login.at("SHELL"), "-l", "-c", line};
  // A C shell takes no other option beside that one.
  if (command[0].ends_with("csh")) command.erase(command.begin() + 1);
  MUSTER_ASSIGN(const pid_t pid, Fork({}, [&]() -> Status {
                  dup2(nothing.get(), STDIN_FILENO);
                  return Exec(command, login, listing.get(), nothing.get());
                }));
  MUSTER_ASSIGN(const ProcessHandle shell, ProcessHandle::Open(pid));
  const bool has_ended = shell.AwaitExit(kLoginPatience);
  shell.Signal(SIGKILL);
  waitpid(pid, nullptr, 0);
  if (!has_ended)
    return Error{ErrorCode::kFailed, "a login with " + command[0] + " has taken more than two minutes",
                 "mend your profile, or use --export=ALL or --export=NIL"};
  lseek(listing.get(), 0, SEEK_SET);
  MUSTER_ASSIGN(const std::string text, ReadAll(listing.get(), kMaxListingBytes));
  const size_t mark = text.find(Format("\n{}\n", kListingMark));
  if (mark == std::string::npos)
    return WriteAll(warnings, Format("muster: a login with {} gave no variables\n", command[0]));
  const pb::Prepare& prepare = plan.prepare();
  const bool has_own_path =
      prepare.env().contains("PATH") || prepare.payload().environment().contains("PATH");
  for (const std::string_view assignment :
       Split(std::string_view(text).substr(mark + kListingMark.size() + 2), '\0')) {
    const size_t equals = assignment.find('=');
    if (equals == std::string_view::npos) continue;
    const std::string name(assignment.substr(0, equals));
    const std::string_view value = assignment.substr(equals + 1);
    if (name == "PATH" && !has_own_path)
      environment[name] = ReplaceAll(environment[name], login.at("PATH"), value);
    environment.try_emplace(name, value);
  }
  return {};
}

}  // namespace muster::supervisor
