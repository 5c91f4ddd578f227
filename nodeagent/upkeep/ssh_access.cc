#include "nodeagent/upkeep/ssh_access.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "nodeagent/contract/replica_dir.h"

namespace muster::agent {
namespace {

constexpr const char* kPamFile = "/etc/pam.d/sshd";
constexpr size_t kMaxTextBytes = size_t{1} << 20;

bool HasJobHere(const Config& config, const std::string& user) {
  const std::string replicas = config.state_dir + "/replicas";
  return std::ranges::any_of(NamesIn(replicas), [&](const std::string& name) {
    const supervisor::ReplicaDir dir(Resolve(replicas, name));
    const auto plan = dir.ReadPlan();
    const auto status = dir.ReadStatus();
    // After a power cut, a directory may still say that its replica runs.
    const auto boot_id = BootId();
    return plan.ok() && plan->prepare().user() == user && boot_id.ok() && plan->boot_id() == *boot_id &&
           (!status.ok() || status->phase() < pb::ReplicaStatus::ENDED);
  });
}

}  // namespace

Status SetUpSshAccess(bool is_limited, const std::vector<std::string>& config_paths) {
  const auto text = ReadFile(kPamFile, kMaxTextBytes);
  if (!is_limited && (!text.ok() || geteuid() != 0)) return {};
  if (!text.ok() || geteuid() != 0)
    return Invalid(Format("ssh_access needs an agent that is root, and {}", kPamFile),
                   "install sshd, or drop the key");
  std::string options = Format(" --{}", kLoginFlag);
  for (const std::string& path : config_paths) {
    MUSTER_ASSIGN(const std::string here, CurrentDir());
    options += " --config " + ShellQuote(Resolve(here, path));
  }
  MUSTER_ASSIGN(const std::string program, SiblingProgram("muster-agent"));
  const std::string check =
      Format("{}{} 2>/dev/null; test $? -ne {}", ShellQuote(program), options, kLoginRefused);
  if (is_limited && check.find_first_of("]#\n") != std::string::npos)
    return Invalid("ssh_access cannot name this agent to PAM", "keep ] and # out of its paths");
  std::vector<std::string> lines;
  for (const std::string_view line : Split(*text, '\n')) {
    if (line.find(options + " 2>") == std::string_view::npos) lines.emplace_back(line);
  }
  // It goes first, since an earlier `sufficient` would skip it.
  const auto first_rule =
      std::ranges::find_if(lines, [](const std::string& line) { return !line.starts_with('#'); });
  if (is_limited)
    lines.insert(first_rule, Format("account required pam_exec.so quiet stdout /bin/sh -c [{}]", check));
  const std::string wanted = Join(lines, "\n");
  if (wanted == *text) return {};
  MUSTER_TRY(ReplaceFile(kPamFile, wanted, 0644));
  return chmod(kPamFile, 0644) == 0 ? Status()
                                    : SystemError("cannot set the mode of " + std::string(kPamFile));
}

Status SaveAdmins(const Config& config, const pb::Admins& admins) {
  return ReplaceFile(AdminsNote(config), Join(admins.names(), "\n"));
}

bool MayLogIn(const Config& config, const std::string& user) {
  const auto account = FindAccount(user);
  const auto admins = ReadFile(AdminsNote(config), kMaxTextBytes);
  if (!config.limits_ssh || !account.ok() || account->uid == 0 || !admins.ok()) return true;
  std::vector<std::string> allowed = config.ssh_allow;
  allowed.insert(allowed.end(), {"@sudo", "@wheel", "@admin"});
  for (const std::string_view name : Split(*admins, '\n')) allowed.emplace_back(name);
  const auto names_user = [&](const std::string& name) {
    return name.starts_with('@') ? IsInGroup(*account, name.substr(1)) : name == account->name;
  };
  return std::ranges::any_of(allowed, names_user) || HasJobHere(config, account->name);
}

}  // namespace muster::agent
