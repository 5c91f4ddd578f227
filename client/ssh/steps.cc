#include "client/ssh/steps.h"

#include <sys/utsname.h>

#include <algorithm>
#include <map>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/version.h"
#include "common/os/files.h"

namespace muster::ssh {
namespace {

// Not below /tmp, where many hosts let nothing run.
constexpr const char* kIncoming = "/usr/local/lib/muster/incoming";
constexpr size_t kMaxUploadBytes = size_t{2} << 30;

struct Survey {
  std::string machine;
  bool has_systemd = false;
  bool has_package = false;
  // Of its `muster`. Empty if it has none.
  std::string dir;
  std::string version;
  std::string checksums;
};

Error RemoteError(const Session::Output& output) {
  Error error{ErrorCode::kFailed, ""};
  for (const std::string_view line : Split(Trim(output.errors), '\n')) {
    if (line.starts_with("hint: ")) {
      error.hint = Printable(line.substr(6));
    } else {
      error.message = Shorten(Printable(line.starts_with("error: ") ? line.substr(7) : line), 600);
    }
  }
  if (error.message.empty()) error.message = Format("a command ended with status {}", output.status);
  if (error.message.find("GLIBC_") != std::string::npos)
    error.hint = "its glibc is too old for this build: build Muster on the oldest of your systems";
  return error;
}

Result<std::string> Expect(Session& session, const std::string& script, std::string_view input = {}) {
  MUSTER_ASSIGN(const Session::Output output, session.RunAsRoot(script, input));
  if (output.status != 0) return RemoteError(output);
  return std::string(Trim(output.out));
}

Result<Survey> TakeSurvey(Session& session) {
  MUSTER_ASSIGN(
      const std::string text,
      Expect(session,
             "echo machine=$(uname -m); d=/usr/local/bin; "
             "if [ -d /run/systemd/system ]; then echo systemd=1; fi; "
             "if [ -e /lib/systemd/system/muster-jobs.service ]; then echo package=1; d=/usr/bin; fi; "
             "if [ -x $d/muster ]; then echo dir=$d; echo version=$($d/muster-supervisor --version); "
             "echo sums=$(cd $d; sha256sum muster muster-agent muster-supervisor muster-reducer "
             "muster-scheduler muster-ssh); fi"));
  std::map<std::string_view, std::string> facts;
  for (const std::string_view line : Split(text, '\n'))
    facts[Split(line, '=').front()] = Printable(Split(line, '=').back());
  return Survey{facts["machine"],
                facts.contains("systemd"),
                facts.contains("package"),
                facts["dir"],
                std::string(Split(facts["version"], ' ').back()),
                facts["sums"]};
}

Status Upload(const pb::SshOrder& order, Session& session,
              const std::function<void(const std::string&)>& tell) {
  MUSTER_TRY(Expect(session, Format("umask 022; rm -rf {0} && mkdir -p {0}", kIncoming)));
  for (const pb::SshOrder::Program& program : order.programs()) {
    MUSTER_ASSIGN(const std::string bytes, ReadFile(program.path(), kMaxUploadBytes));
    const std::string name = BaseName(program.path());
    tell(Format("copying {}, {}", name, FormatBytes(bytes.size())));
    MUSTER_ASSIGN(
        const std::string sum,
        Expect(session, Format("cd {0} && cat >{1} && chmod 755 {1} && sha256sum {1}", kIncoming, name),
               bytes));
    if (!sum.starts_with(program.sha256()))
      return Error{ErrorCode::kFailed, name + " did not arrive whole", "run this again"};
  }
  return {};
}

std::string JoinArguments(const pb::SshOrder& order, const Session& session) {
  if (order.action() == pb::SshOrder::PREPARE_MEMBER)
    return "admin standby join --json --prepare " + ShellQuote(order.scheduler_host());
  std::string arguments = "node join --json";
  if (order.action() == pb::SshOrder::UPGRADE) return arguments;
  std::string host = order.scheduler_host().empty() ? session.LocalAddress() : order.scheduler_host();
  // A node's peers use the address from which it reaches the scheduler.
  if (order.scheduler_host().empty() && (host.empty() || host.starts_with("127.") || host == "::1"))
    host = order.own_address();
  if (host.find(':') != std::string::npos) host = "[" + host + "]";
  arguments += " --token-file - " + ShellQuote(Format("{}:{}", host, order.scheduler_port()));
  for (const std::string& option : order.options()) arguments += " " + ShellQuote(option);
  return arguments;
}

Status CheckFit(const pb::SshOrder& order, const Survey& survey) {
  const bool upgrades = order.action() == pb::SshOrder::UPGRADE;
  const bool is_member = order.action() == pb::SshOrder::PREPARE_MEMBER;
  utsname own{};
  uname(&own);
  if (!survey.has_systemd) {
    return Error{ErrorCode::kFailed, "it runs no systemd",
                 is_member ? "use `muster admin standby invite`"
                           : "run `muster node join` on it, and have its own init start muster-agent"};
  }
  if (upgrades && survey.dir.empty())
    return Error{ErrorCode::kFailed, "Muster is not installed there", "use `muster node add`"};
  if ((upgrades || is_member) && survey.has_package && survey.version != kVersion) {
    return Error{ErrorCode::kFailed, Format("it has Muster {} as a package", survey.version),
                 Format("install the package of {} there, as the playbook does", kVersion)};
  }
  if (!survey.has_package && survey.machine != own.machine) {
    return Error{ErrorCode::kFailed,
                 Format("it is {}, and these programs are for {}", survey.machine, own.machine),
                 "install a package that was built for it, and run this again"};
  }
  return {};
}

Result<std::string> Install(const pb::SshOrder& order, const Survey& survey, Session& session,
                            const std::function<void(const std::string&)>& tell) {
  MUSTER_TRY(CheckFit(order, survey));
  const bool in_place = survey.has_package || std::ranges::all_of(order.programs(), [&](const auto& program) {
                          return survey.checksums.find(program.sha256()) != std::string::npos;
                        });
  const auto join = [&]() -> Result<std::string> {
    if (!in_place) MUSTER_TRY(Upload(order, session, tell));
    tell(order.action() == pb::SshOrder::PREPARE_MEMBER ? "looking for etcd" : "starting its agent");
    return Expect(session,
                  Format("{}/muster {}", in_place ? survey.dir : kIncoming, JoinArguments(order, session)),
                  order.token());
  };
  auto setup = join();
  if (!in_place) (void)session.RunAsRoot(Format("rm -rf {}; rmdir {}", kIncoming, DirName(kIncoming)));
  return setup;
}

}  // namespace

Result<std::string> CarryOut(const pb::SshOrder& order, Session& session,
                             const std::function<void(const std::string&)>& tell) {
  MUSTER_TRY(session.Open(order));
  MUSTER_ASSIGN(const Survey survey, TakeSurvey(session));
  if (order.action() == pb::SshOrder::ADD || order.action() == pb::SshOrder::UPGRADE ||
      order.action() == pb::SshOrder::PREPARE_MEMBER)
    return Install(order, survey, session, tell);
  if (order.action() == pb::SshOrder::JOIN_MEMBER) {
    tell("starting its services");
    return Expect(session, survey.dir + "/muster admin standby join --json", order.token());
  }
  if (survey.dir.empty()) return std::string("{}");
  if (order.action() == pb::SshOrder::LEAVE_MEMBER)
    return Expect(session, survey.dir + "/muster admin standby leave --json");
  return Expect(session, Format("{}/muster node leave --json{}", survey.dir,
                                order.action() == pb::SshOrder::IDENTIFY ? " --dry-run" : ""));
}

}  // namespace muster::ssh
