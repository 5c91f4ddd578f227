#include "nodeagent/supervisor/job_view.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/shared_shm.h"
#include "nodeagent/supervisor/mounts.h"
#include "nodeagent/supervisor/stray_files.h"

namespace muster::supervisor {
namespace {

constexpr int kMaxAttached = 64;

// No job could run with these hidden.
bool CanCover(const std::string& path) {
  return !IsWithin(kSeenUserDir, path) && !IsWithin(path, kSeenUserDir) && !IsWithin(path, "/proc") &&
         !IsWithin(path, "/sys") && (!IsWithin(path, "/dev") || IsWithin(path, "/dev/shm"));
}

// A job that works in `path` itself means the node's.
bool CanHaveOwn(const std::string& path, const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  return std::ranges::count(DirsToKeepVisible(dir, plan), path) == 0 && IsDirectory(path);
}

// Runs `body` in a process that shares this one's memory and descriptors, but not its namespaces. The caller
// is suspended meanwhile. If it has other threads, `body` must not change its user. It costs a launch much
// less than a fork.
Status RunInHelper(const std::function<Status()>& body) {
  struct Task {
    const std::function<Status()>& body;
    Status outcome = Error{ErrorCode::kFailed, "the process that made its mounts was killed"};
  } task{body};
  const auto run = [](void* data) {
    Task& own = *static_cast<Task*>(data);
    own.outcome = own.body();
    return 0;
  };
  alignas(64) std::array<char, size_t{256} << 10> stack;
  const pid_t pid =
      clone(run, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, &task);
  if (pid < 0) return SystemError("cannot fork");
  waitpid(pid, nullptr, 0);
  return task.outcome;
}

// Where a replica's /tmp lies between its attempts, and after the last.
std::string KeptTmpDir(const pb::SupervisorPlan& plan) {
  const pb::ReplicaId& id = plan.prepare().id();
  return Format("{}/tmp-{}-{}", plan.node_env().at("MUSTER_CACHE_DIR"), id.job(), id.position());
}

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
  const pb::SiteSettings& site = plan.site();
  const bool has_own_dirs = HasOwnDirs(prepare);
  if (!has_own_dirs && prepare.has_container()) return view;
  view.layout_.has_own_shm = site.private_shm() && CanHaveOwn("/dev/shm", dir, plan);
  view.layout_.has_own_tmp = site.private_tmp() && CanHaveOwn("/tmp", dir, plan);
  const auto is_covered = [&](const std::string& path) {
    return IsWithin(path, "/tmp") || IsWithin(path, "/dev/shm");
  };
  MUSTER_TRY(job_user.AsUser([&]() -> Status {
    if (has_own_dirs) MUSTER_TRY(MakeDirs(WorkspaceDir(dir.UserDir()), 0777));
    MUSTER_TRY(MakeDirs(TempDirOf(dir.UserDir())));
    if (view.layout_.has_own_tmp && prepare.id().attempt() > 0 && !prepare.has_container())
      rename(KeptTmpDir(plan).c_str(), OwnTmpDir(dir.UserDir()).c_str());
    // It is passed through if it lies in a directory that is covered, so it must exist by then.
    const std::string& files = prepare.files().dir();
    return !files.empty() && (has_own_dirs || is_covered(files)) ? MakeFileDirs(dir, prepare) : Status();
  }));
  if (!has_own_dirs && !site.private_shm() && !site.private_tmp() && site.mounts().empty() &&
      prepare.data().empty())
    return view;
  const bool covers =
      !prepare.snapshot().empty() && CanCover(prepare.dir()) && Normalize(prepare.dir()) == prepare.dir();
  settle(kSeenUserDir, covers);
  if (prepare.has_container()) return view;
  if (covers) {
    view.layout_.workspace = prepare.dir();
    view.made_micros_ = WallMicros();
    MUSTER_TRY(job_user.AsUser([&] {
      view.point_ = ClaimMountPoint(view.layout_.workspace);
      return Status();
    }));
  }
  const Status made = view.MakeNamespaces(dir, job_user, plan);
  if (made.ok()) return view;
  view.Dismantle(dir, job_user);
  view.layout_ = {};
  view.namespaces_ = {};
  view.original_.Close();
  if (!site.mounts().empty()) return made.error().At("the node's `mounts` cannot be made");
  if (!has_own_dirs || prepare.is_prefetch()) {
    settle(dir.UserDir(), false);
    return view;
  }
  settle(MoveToFixedPath(dir, plan), false);
  view.notice_ = Format("this node has no mount namespaces for jobs ({}), so the job's {} in {}",
                        made.error().message, prepare.snapshot().empty() ? "directories are" : "workspace is",
                        prepare.snapshot().empty() ? plan.seen_user_dir() : plan.seen_workspace());
  return view;
}

Status JobView::MakeNamespaces(const ReplicaDir& dir, const JobUser& job_user,
                               const pb::SupervisorPlan& plan) {
  layout_.reached = point_.reached;
  if (layout_.has_own_shm && plan.prepare().has_siblings()) {
    id_ = plan.prepare().id();
    MUSTER_ASSIGN(SharedShm shm, JoinSharedShm(dir, id_));
    layout_.shared_shm = shm.path;
    shm_hold_ = std::move(shm.hold);
  }
  if (geteuid() == 0 && mkdir(kSeenUserDir, 0755) == 0) chmod(kSeenUserDir, 0755);
  const bool is_simple = layout_.workspace.empty() && plan.site().mounts().empty();
  MUSTER_TRY(RunInHelper([&]() -> Status {
    MUSTER_TRY(UnshareMounts());
    MUSTER_ASSIGN(original_, BuildView(dir, job_user, plan, layout_));
    MUSTER_ASSIGN(namespaces_.user, geteuid() == 0 ? Fd() : Open("/proc/self/ns/user", O_RDONLY));
    MUSTER_ASSIGN(namespaces_.mount, Open("/proc/self/ns/mnt", O_RDONLY));
    return {};
  }));
  namespaces_.forbids_setuid = !layout_.workspace.empty() && !point_.is_own;
  hides_programs_ = !is_simple || (layout_.has_own_tmp && IsWithin(plan.prepare().program(), "/tmp"));
  return {};
}

std::string JobView::PathOnNode(const ReplicaDir& dir, const pb::SupervisorPlan& plan,
                                const std::string& seen) const {
  const std::string path = Normalize(seen);
  if (environment_.valid() && IsWithin(path, environment_path_))
    return PathOfFd(environment_.get()) + path.substr(environment_path_.size());
  const auto shows_it = [&](const std::string& each) {
    return IsWithin(each, "/tmp") && IsWithin(path, each);
  };
  if (!layout_.has_own_tmp || !IsWithin(path, "/tmp") ||
      std::ranges::any_of(DirsToKeepVisible(dir, plan), shows_it))
    return RealPath(dir, plan, seen);
  return OwnTmpDir(dir.UserDir()) + path.substr(std::string_view("/tmp").size());
}

pb::StageOrder::Attached JobView::Attach(const ReplicaDir& dir, const JobUser& job_user,
                                         const pb::StageReport::Attach& request) const {
  constexpr uint64_t kInside = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
  pb::StageOrder::Attached attached;
  for (int index = 0; index < std::min(request.paths_size(), kMaxAttached); ++index) {
    const std::string& path = request.paths(index);
    const auto show = [&](bool is_writable) -> Status {
      MUSTER_ASSIGN(const Fd source, OpenFrom(original_.get(), path, O_PATH, kInside));
      MUSTER_ASSIGN(const Fd seen, OpenFrom(AT_FDCWD, layout_.workspace, O_PATH, RESOLVE_NO_MAGICLINKS));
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

pb::StageOrder::Attached JobView::ShowData(const JobUser& job_user, const pb::SupervisorPlan& plan,
                                           const pb::StageReport::ShowData& request) const {
  constexpr uint64_t kInside = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
  const std::string work = BaseName(WorkspaceDir("")) + "/";
  const bool is_in_place = !layout_.workspace.empty() && request.target().starts_with(work);
  const std::string path = request.target().substr(is_in_place ? work.size() : 0);
  const auto show = [&]() -> Status {
    MUSTER_ASSIGN(const Fd cache, OpenFrom(AT_FDCWD, UserCacheDir(plan.cache_dir(), plan.prepare().user()),
                                           O_PATH, RESOLVE_NO_MAGICLINKS));
    MUSTER_ASSIGN(const Fd source, OpenFrom(cache.get(), request.source(), O_PATH, kInside));
    MUSTER_ASSIGN(const Fd seen, OpenFrom(AT_FDCWD, is_in_place ? layout_.workspace : kSeenUserDir, O_PATH,
                                          RESOLVE_NO_MAGICLINKS));
    MUSTER_ASSIGN(const Fd target, OpenFrom(seen.get(), path, O_PATH, kInside));
    MUSTER_TRY(RegainMountRights());
    MUSTER_TRY(BindMount(source, target));
    MUSTER_ASSIGN(const Fd mounted, OpenFrom(seen.get(), path, O_PATH, kInside));
    return MakeReadOnly(mounted);
  };
  pb::StageOrder::Attached attached;
  if (namespaces() == nullptr ||
      !RunIn({.namespaces = namespaces()}, [&] { return job_user.AsUser(show); }).ok())
    attached.add_failed(path);
  return attached;
}

void JobView::CoverEnvironment(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                               const pb::ExecEnvironment& exec_env) {
  const std::string cache = UserCacheDir(plan.cache_dir(), plan.prepare().user());
  const bool has_container = exec_env.container_pid() != 0;
  std::string path = exec_env.virtual_env();
  // A job that another has submitted has that job's environment on its PATH.
  const auto& inherited = plan.prepare().payload().environment();
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (path.empty() && !has_container && inherited.contains(name)) path = inherited.at(name);
  }
  if (!environment_path_.empty() || !path.starts_with(cache + "/") ||
      (!has_container && namespaces() == nullptr))
    return;
  environment_path_ = path;
  const auto open_below = [](const std::string& base, const std::string& below) -> Result<Fd> {
    MUSTER_ASSIGN(const Fd top, OpenFrom(AT_FDCWD, base, O_PATH, RESOLVE_NO_MAGICLINKS));
    return OpenFrom(top.get(), below, O_PATH, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
  };
  const auto make_own = [&](const std::string& name) -> Result<Fd> {
    MUSTER_TRY(MakeDirs(Resolve(dir.UserDir(), name), 0755));
    return open_below(dir.UserDir(), name);
  };
  const auto cover = [&]() -> Status {
    MUSTER_ASSIGN(const Fd cached, open_below(cache, path.substr(cache.size() + 1)));
    MUSTER_ASSIGN(const Fd upper, make_own("venv-changes"));
    MUSTER_ASSIGN(const Fd work, make_own("venv-overlay"));
    MUSTER_TRY(RegainMountRights());
    return OverlayMount(cached, upper, work, cached);
  };
  // Without an overlay, the environment's seal still keeps a job's changes from later jobs.
  if (has_container) return (void)RunIn({.rights = job_user.rights(), .exec_env = &exec_env}, cover);
  if (!RunIn({.namespaces = namespaces()}, [&] { return job_user.AsUser(cover); }).ok()) return;
  (void)RunInHelper([&]() -> Status {
    MUSTER_TRY(namespaces_.Enter());
    MUSTER_ASSIGN(environment_, open_below(cache, path.substr(cache.size() + 1)));
    return {};
  });
}

std::vector<std::string> JobView::WrittenOutside(const JobUser& job_user) {
  std::vector<std::string> paths;
  if (layout_.workspace.empty()) return paths;
  outside_writes_.Take();
  (void)job_user.AsUser([&] {
    paths = outside_writes_.List();
    if (paths.empty() && point_.lock.valid())
      paths = WrittenBesideMountPoint(layout_.workspace, made_micros_);
    return Status();
  });
  return paths;
}

void JobView::WatchOutside(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  if (layout_.workspace.empty() || namespaces() == nullptr || geteuid() != 0) return;
  std::vector<std::string> exempt = {
      layout_.workspace, kSeenUserDir, dir.path(), plan.cache_dir(), "/tmp", "/dev", "/run", "/sys"};
  if (const std::string& files = plan.prepare().files().dir(); !files.empty()) exempt.push_back(files);
  (void)RunInHelper([&]() -> Status {
    MUSTER_TRY(namespaces_.Enter());
    outside_writes_.Begin(exempt);
    return {};
  });
}

std::string JobView::KeepOwnTmp(const ReplicaDir& dir, const JobUser& job_user,
                                const pb::SupervisorPlan& plan, bool now) const {
  if (!layout_.has_own_tmp || namespaces() == nullptr) return "";
  const std::string own = OwnTmpDir(dir.UserDir());

  std::string note;
  (void)job_user.AsUser([&] {
    if (const std::string file = FirstStrayFile(own); !file.empty()) {
      note = Format("files in the job's own /tmp, such as {}, {}", Quoted("/tmp" + file),
                    KeepStrayFiles(own, KeptTmpDir(plan), plan.prepare().placement().node(), now));
    }
    return Status();
  });
  return note;
}

void JobView::Dismantle(const ReplicaDir& dir, const JobUser& job_user) {
  dir.ReclaimUserDir();
  shm_hold_.Close();
  if (!layout_.shared_shm.empty()) DropSharedShm(dir, id_);
  if (!std::exchange(point_, {}).lock.valid()) return;
  (void)job_user.AsUser([&] {
    RemoveMountPoint(layout_.workspace);
    return Status();
  });
}

}  // namespace muster::supervisor
