#include "nodeagent/supervisor/job_user.h"

#include <grp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "filetree/saves/job_dirs.h"
#include "nodeagent/contract/cache_entry.h"
#include "nodeagent/contract/exec_environment.h"

namespace muster::supervisor {
namespace {

Status CheckSecrets(const pb::Prepare& prepare) {
  std::vector<std::string> names(prepare.secret_variables().begin(), prepare.secret_variables().end());
  names.push_back(prepare.container().registry_auth());
  for (const std::string& name : names) {
    if (name.empty() || prepare.secrets().contains(name)) continue;
    return Error{ErrorCode::kFailed, "the secret " + Quoted(name) + " has been removed",
                 "set it again, and requeue the job"};
  }
  return {};
}

// A cache with another owner is that of an earlier account of this name. The agent empties the trash.
Status DiscardIfOthers(const std::string& cache, uid_t uid) {
  struct stat status{};
  if (lstat(cache.c_str(), &status) != 0 || status.st_uid == uid || status.st_uid == 0) return {};
  const std::string trash = DirName(cache) + "/.trash";
  MUSTER_TRY(MakeDirs(trash));
  if (rename(cache.c_str(), Resolve(trash, Hex(RandomBytes(8))).c_str()) == 0 || errno == ENOENT) return {};
  return SystemError("cannot discard " + cache);
}

Status MakeLinks(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  const pb::Prepare& prepare = plan.prepare();
  const std::string program =
      Resolve(prepare.has_container() ? kContainerPrograms : plan.programs_dir(), "muster");
  MUSTER_TRY(MakeDirs(dir.LinksDir()));
  for (const std::string& name : prepare.links()) {
    if (symlink(program.c_str(), Resolve(dir.LinksDir(), BaseName(name)).c_str()) != 0)
      return SystemError("cannot make " + dir.LinksDir());
  }
  if (prepare.reaches_peers()) {
    // A script, so that the real ssh still works in an image in which `muster` cannot run. scp and sftp do
    // not look for ssh on the PATH.
    const std::string ssh =
        Format(R"({0} --version >/dev/null 2>&1 && exec {0} ssh --within -- "$@"; exec ssh "$@")",
               ShellQuote(program));
    for (const std::string_view name : {"ssh", "scp", "sftp"}) {
      const std::string path = Resolve(dir.LinksDir(), name);
      MUSTER_TRY(
          WriteFile(path, Format(R"sh(#!/bin/sh
own={0}:
while case $PATH in *"$own"*) ;; *) false ;; esac; do PATH=${{PATH%%"$own"*}}${{PATH#*"$own"}}; done
{1}
)sh",
                                 ShellQuote(dir.LinksDir()),
                                 name == "ssh" ? ssh : Format(R"(exec {} -S "${{own%:}}/ssh" "$@")", name))));
      if (chmod(path.c_str(), 0755) != 0) return SystemError("cannot open up " + path);
    }
  }
  const std::string script = Resolve(dir.LinksDir(), kBashEnv);
  MUSTER_TRY(WriteFile(
      script, Format("case :$PATH: in *:\"${0}\"/bin:*) ;; *) PATH=${0}/bin:$PATH ;; esac\n", kDirVariable)));
  return chmod(script.c_str(), 0644) == 0 && chmod(dir.LinksDir().c_str(), 0755) == 0
             ? Status()
             : SystemError("cannot open up " + dir.LinksDir());
}

}  // namespace

Status CheckNotExpired(const pb::SupervisorPlan& plan) {
  if (!plan.switch_user() || !HasExpired(plan.prepare().user())) return {};
  return Error{ErrorCode::kDenied, Format("the account of {} has expired there", plan.prepare().user()),
               "ask an administrator"};
}

Status JobUser::Admit(pb::SupervisorPlan& plan) const {
  const pb::Prepare& prepare = plan.prepare();
  MUSTER_TRY(CheckSecrets(prepare));
  MUSTER_TRY(CheckNotExpired(plan));
  for (const auto& [name, value] : login_) (*plan.mutable_login_env())[name] = value;
  plan.mutable_node_env()->insert(
      {{"MUSTER_CACHE_DIR", Resolve(UserCacheDir(plan.cache_dir(), prepare.user()), kDataEntry)},
       {"MUSTER_JOB_SCHEDULER", plan.scheduler()},
       {"MUSTER_JOB_TOKEN", prepare.token()}});
  return {};
}

Result<JobUser> JobUser::Create(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  const pb::Prepare& prepare = plan.prepare();
  JobUser job_user;
  if (plan.switch_user()) {
    const auto found = FindAccount(prepare.user());
    if (!found.ok() && found.error().code != ErrorCode::kDenied)
      return Error{ErrorCode::kUnavailable, found.error().message};
    MUSTER_ASSIGN(const Account account, found);
    if (account.uid == 0) {
      return Error{ErrorCode::kDenied, Quoted(prepare.user()) + " is root there", "submit as another user"};
    }
    job_user.rights_ = Rights{account.uid, account.gid, GroupsOf(account)};
    for (const uint32_t group : plan.gpu_access().groups()) job_user.rights_->groups.push_back(group);
    job_user.login_ = LoginEnvironment(account);
  }
  const std::string cache = UserCacheDir(plan.cache_dir(), prepare.user());
  if (job_user.rights_) MUSTER_TRY(DiscardIfOthers(cache, job_user.rights_->uid));
  MUSTER_TRY(job_user.MakeOwnedDir(cache));
  MUSTER_TRY(job_user.MakeOwnedDir(dir.UserDir()));
  MUSTER_TRY(job_user.AsUser([&]() -> Status {
    MUSTER_ASSIGN(job_user.cache_, HoldCacheEntry(Resolve(cache, kDataEntry)));
    return {};
  }));
  if (HasLinks(prepare)) MUSTER_TRY(MakeLinks(dir, plan));
  if (prepare.script_path().empty()) return job_user;
  // Whoever owned the replica's own directory could make root write anywhere.
  const std::string scripts = dir.path() + "/script";
  MUSTER_TRY(MakeDirs(scripts));
  MUSTER_TRY(
      job_user.WriteOwned(scripts + "/" + BaseName(prepare.script_path()), prepare.payload().script(), 0700));
  MUSTER_TRY(job_user.MakeOwnedDir(scripts));
  return job_user;
}

Status JobUser::WriteOwned(const std::string& path, std::string_view content, mode_t mode) const {
  MUSTER_TRY(WriteFile(path, content, mode));
  if (rights_ && lchown(path.c_str(), rights_->uid, rights_->gid) != 0) {
    return SystemError("cannot hand over " + path);
  }
  return {};
}

Status JobUser::MakeOwnedDir(const std::string& path) const {
  MUSTER_TRY(MakeDirs(path));
  if (rights_ && lchown(path.c_str(), rights_->uid, rights_->gid) != 0) {
    return SystemError("cannot hand over " + path);
  }
  return {};
}

Status JobUser::AsUser(const std::function<Status()>& act) const {
  if (!rights_) return act();
  const gid_t own_group = getegid();
  // glibc's functions would change all threads, and wait for one that hangs on a file server.
  const bool switched = syscall(SYS_setgroups, rights_->groups.size(), rights_->groups.data()) == 0 &&
                        syscall(SYS_setresgid, -1, rights_->gid, -1) == 0 &&
                        syscall(SYS_setresuid, -1, rights_->uid, -1) == 0;
  Status status = switched ? act() : SystemError("cannot act as the job's user");
  MUSTER_CHECK(syscall(SYS_setresuid, -1, 0, -1) == 0 && syscall(SYS_setresgid, -1, own_group, -1) == 0);
  return status;
}

}  // namespace muster::supervisor
