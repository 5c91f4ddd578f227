#include "nodeagent/supervisor/job_view.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/supervisor/mounts.h"

namespace muster::supervisor {
namespace {

constexpr int kMaxAttached = 64;

// No job could run with these hidden.
bool CanCover(const std::string& path) {
  return !IsWithin(kSeenUserDir, path) && !IsWithin(path, kSeenUserDir) && !IsWithin(path, "/proc") &&
         !IsWithin(path, "/sys") && (!IsWithin(path, "/dev") || IsWithin(path, "/dev/shm"));
}

Result<Fd> OpenAsUser(const JobUser& job_user, int dir, const std::string& path,
                      uint64_t resolve = RESOLVE_NO_MAGICLINKS) {
  Fd file;
  MUSTER_TRY(job_user.AsUser([&]() -> Status {
    MUSTER_ASSIGN(file, OpenFrom(dir, path, O_PATH, resolve));
    return {};
  }));
  return file;
}

// Muster's own directories, where the workspace would hide them.
std::vector<std::string> DirsToPassThrough(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  const auto& environment = plan.prepare().payload().environment();
  std::vector<std::string> dirs = {dir.path(), Resolve(plan.cache_dir(), plan.prepare().user()),
                                   plan.programs_dir(), plan.prepare().files().dir(),
                                   plan.prepare().files().resume_dir()};
  if (environment.contains("MUSTER_DIR"))
    dirs.push_back(Normalize(Resolve(plan.prepare().dir(), environment.at("MUSTER_DIR"))));
  std::erase_if(dirs, [&](const std::string& each) {
    return !IsWithin(each, plan.seen_workspace()) || each == plan.seen_workspace();
  });
  std::ranges::sort(dirs);
  return dirs;
}

// It runs in the child that makes the namespace.
class ViewBuilder {
 public:
  ViewBuilder(const ReplicaDir& dir, const JobUser& job_user) : dir_(dir), job_user_(job_user) {}

  Status MountUserDir() {
    MUSTER_ASSIGN(user_dir_, Open(dir_.UserDir(), O_PATH | O_DIRECTORY));
    if (geteuid() == 0 && mkdir(kSeenUserDir, 0755) == 0) chmod(kSeenUserDir, 0755);
    std::string reached = kSeenUserDir;
    while (!IsDirectory(reached)) reached = DirName(reached);
    return MountAt(user_dir_, kSeenUserDir, reached);
  }

  // Leaves the directory that it covers open as `original_fd`.
  Status MountWorkspace(const pb::SupervisorPlan& plan, const std::string& reached, int original_fd) {
    const std::string& path = plan.seen_workspace();
    MUSTER_ASSIGN(const Fd workspace,
                  OpenAsUser(job_user_, user_dir_.get(), BaseName(WorkspaceDir("")), RESOLVE_NO_SYMLINKS));
    std::vector<std::pair<std::string, Fd>> passed;
    for (const std::string& each : DirsToPassThrough(dir_, plan)) {
      if (auto source = OpenAsUser(job_user_, AT_FDCWD, each); source.ok())
        passed.emplace_back(each, std::move(*source));
    }
    if (const auto original = OpenAsUser(job_user_, AT_FDCWD, path); original.ok() && reached == path)
      dup2(original->get(), original_fd);
    MUSTER_TRY(MountAt(workspace, path, reached));
    for (const auto& [each, source] : passed) {
      MUSTER_TRY(job_user_.AsUser([&each = each] { return MakeDirs(each, 0777); }));
      MUSTER_TRY(MountAt(source, each, each));
    }
    return {};
  }

 private:
  Status MountAt(const Fd& source, const std::string& path, const std::string& reached) {
    if (reached != path) {
      MUSTER_ASSIGN(const Fd above, OpenAsUser(job_user_, AT_FDCWD, reached));
      DirRights rights{};
      MUSTER_TRY(job_user_.AsUser([&] {
        rights = {faccessat(above.get(), ".", X_OK, AT_EACCESS) == 0,
                  faccessat(above.get(), ".", R_OK, AT_EACCESS) == 0};
        return Status();
      }));
      const std::string staging = dir_.path() + "/view";
      MUSTER_TRY(MakeDirs(staging));
      MUSTER_TRY(GraftPath(above, reached, rights, path, staging));
    }
    MUSTER_ASSIGN(const Fd target, OpenAsUser(job_user_, AT_FDCWD, path));
    return BindMount(source, target);
  }

  const ReplicaDir& dir_;
  const JobUser& job_user_;
  Fd user_dir_;
};

// The next attempt finds the same name free, since a supervisor gives it up before its replica counts as
// ended.
std::string MoveToFixedPath(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  const pb::ReplicaId& id = plan.prepare().id();
  std::vector<std::string> names = {Format("{}-{}", id.job(), id.position())};
  if (id.position() == 0 || plan.prepare().files().spans_hosts())
    names.insert(names.begin(), std::to_string(id.job()));
  // The agents of a local cluster share their cache, but it may be on another disk.
  for (const std::string& base : {plan.cache_dir() + "/.jobs", DirName(DirName(dir.path())) + "/jobs"}) {
    if (mkdir(base.c_str(), 0711) == 0) chmod(base.c_str(), 0711);
    for (const std::string& name : names) {
      if (dir.MoveUserDirTo(Resolve(base, name))) return Resolve(base, name);
    }
  }
  return dir.UserDir();
}

}  // namespace

Result<JobView> JobView::Make(const ReplicaDir& dir, const JobUser& job_user, pb::SupervisorPlan& plan) {
  const pb::Prepare& prepare = plan.prepare();
  JobView view;
  const auto settle = [&](const std::string& user_dir, bool covers) {
    plan.set_seen_user_dir(user_dir);
    plan.set_seen_workspace(covers ? prepare.dir() : WorkspaceDir(user_dir));
  };
  settle(dir.UserDir(), false);
  if (!HasOwnDirs(prepare)) return view;
  MUSTER_TRY(job_user.AsUser([&]() -> Status {
    MUSTER_TRY(MakeDirs(WorkspaceDir(dir.UserDir()), 0777));
    MUSTER_TRY(MakeDirs(TempDirOf(dir.UserDir())));
    // It is passed through if it lies in the submit directory, so it must exist by then.
    return prepare.files().dir().empty() ? Status() : MakeFileDirs(dir, prepare);
  }));
  const bool covers =
      !prepare.snapshot().empty() && CanCover(prepare.dir()) && Normalize(prepare.dir()) == prepare.dir();
  settle(kSeenUserDir, covers);
  if (prepare.has_container()) return view;
  if (covers) {
    view.workspace_ = prepare.dir();
    view.made_micros_ = WallMicros();
    MUSTER_TRY(job_user.AsUser([&] {
      view.point_ = ClaimMountPoint(view.workspace_);
      return Status();
    }));
  }
  const Status made = view.MakeNamespaces(dir, job_user, plan);
  if (made.ok()) return view;
  view.Dismantle(dir, job_user);
  settle(MoveToFixedPath(dir, plan), false);
  view.notice_ = Format("this node has no mount namespaces for jobs ({}), so the job's {} in {}",
                        made.error().message, prepare.snapshot().empty() ? "directories are" : "workspace is",
                        prepare.snapshot().empty() ? plan.seen_user_dir() : plan.seen_workspace());
  return view;
}

Status JobView::MakeNamespaces(const ReplicaDir& dir, const JobUser& job_user,
                               const pb::SupervisorPlan& plan) {
  MUSTER_ASSIGN(Pipe outcome, MakePipe());
  // The child puts the original in its place, from where this process opens it.
  MUSTER_ASSIGN(const Fd slot, Open("/dev/null", O_PATH));
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot fork");
  if (pid == 0) {
    // If the supervisor is killed before the prctl below, the write must fail, or this child would wait for
    // ever.
    outcome.read.Close();
    ViewBuilder builder(dir, job_user);
    Status built = UnshareMounts();
    if (built.ok()) built = builder.MountUserDir();
    if (built.ok() && !workspace_.empty()) built = builder.MountWorkspace(plan, point_.reached, slot.get());
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const bool is_heard = WriteAll(outcome.write.get(), built.ok() ? "\n" : built.error().message).ok();
    outcome.write.Close();
    if (is_heard) pause();
    _exit(0);
  }
  outcome.write.Close();
  const auto adopt = [&]() -> Status {
    MUSTER_ASSIGN(const std::string word, ReadAll(outcome.read.get(), size_t{1} << 20));
    if (word != "\n") return Error{ErrorCode::kFailed, word};
    MUSTER_ASSIGN(namespaces_.user, geteuid() == 0 ? Fd() : Open(Format("/proc/{}/ns/user", pid), O_RDONLY));
    MUSTER_ASSIGN(namespaces_.mount, Open(Format("/proc/{}/ns/mnt", pid), O_RDONLY));
    if (auto covered = Open(Format("/proc/{}/fd/{}", pid, slot.get()), O_PATH | O_DIRECTORY); covered.ok())
      original_ = std::move(*covered);
    namespaces_.forbids_setuid = !workspace_.empty() && !point_.is_own;
    return {};
  };
  Status adopted = adopt();
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
  return adopted;
}

pb::StageOrder::Attached JobView::Attach(const ReplicaDir& dir, const JobUser& job_user,
                                         const pb::StageReport::Attach& request) const {
  constexpr uint64_t kInside = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
  pb::StageOrder::Attached attached;
  for (int index = 0; index < std::min(request.paths_size(), kMaxAttached); ++index) {
    const std::string& path = request.paths(index);
    const auto show = [&](bool is_writable) -> Status {
      MUSTER_ASSIGN(const Fd source, OpenFrom(original_.get(), path, O_PATH, kInside));
      MUSTER_ASSIGN(const Fd seen, OpenFrom(AT_FDCWD, workspace_, O_PATH, RESOLVE_NO_MAGICLINKS));
      MUSTER_ASSIGN(const Fd target, OpenFrom(seen.get(), path, O_PATH, kInside));
      MUSTER_ASSIGN(const Fd own, OpenFrom(AT_FDCWD, dir.UserDir(), O_PATH, RESOLVE_NO_MAGICLINKS));
      MUSTER_ASSIGN(const Fd upper, OpenFrom(own.get(), WorkspaceDir(".") + "/" + path, O_PATH, kInside));
      MUSTER_ASSIGN(const Fd work, OpenFrom(own.get(), Format("overlay-{}", index), O_PATH, kInside));
      MUSTER_TRY(RegainMountRights());
      if (is_writable) return OverlayMount(source, upper, work, target);
      MUSTER_TRY(BindMount(source, target));
      MUSTER_ASSIGN(const Fd mounted, OpenFrom(seen.get(), path, O_PATH, kInside));
      return MakeReadOnly(mounted);
    };
    const auto attempt = [&](bool is_writable) {
      return namespaces() != nullptr && RunIn({.namespaces = namespaces()}, [&] {
                                          return job_user.AsUser([&] { return show(is_writable); });
                                        }).ok();
    };
    if (!attempt(true)) attempt(false) ? attached.add_read_only(path) : attached.add_failed(path);
  }
  return attached;
}

std::vector<std::string> JobView::WrittenOutside(const JobUser& job_user) const {
  std::vector<std::string> paths;
  if (!point_.lock.valid()) return paths;
  (void)job_user.AsUser([&] {
    paths = WrittenBesideMountPoint(workspace_, made_micros_);
    return Status();
  });
  return paths;
}

void JobView::Dismantle(const ReplicaDir& dir, const JobUser& job_user) {
  dir.ReclaimUserDir();
  if (!std::exchange(point_, {}).lock.valid()) return;
  (void)job_user.AsUser([&] {
    RemoveMountPoint(workspace_);
    return Status();
  });
}

}  // namespace muster::supervisor
