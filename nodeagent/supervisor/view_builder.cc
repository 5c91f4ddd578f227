#include "nodeagent/supervisor/view_builder.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "nodeagent/contract/exec_environment.h"
#include "nodeagent/contract/shared_shm.h"
#include "nodeagent/supervisor/mounts.h"

namespace muster::supervisor {
namespace {

std::vector<std::string> MustersDirs(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  const auto& environment = plan.prepare().payload().environment();
  std::vector<std::string> dirs = {dir.path(), UserCacheDir(plan.cache_dir(), plan.prepare().user()),
                                   plan.programs_dir(), plan.prepare().files().dir(),
                                   plan.prepare().files().resume_dir()};
  if (environment.contains("MUSTER_DIR"))
    dirs.push_back(Normalize(Resolve(plan.prepare().dir(), environment.at("MUSTER_DIR"))));
  return dirs;
}

std::string ExistingPartOf(std::string path) {
  while (!Exists(path) && path != "/") path = DirName(path);
  return path;
}

class ViewBuilder {
 public:
  ViewBuilder(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan)
      : dir_(dir), job_user_(job_user), plan_(plan) {}

  Status Run(const ViewLayout& layout, Fd& original) {
    MUSTER_ASSIGN(user_dir_, Open(dir_.UserDir(), O_PATH | O_DIRECTORY));
    MUSTER_ASSIGN(const Fd shm,
                  layout.shared_shm.empty() ? Fd() : Open(layout.shared_shm, O_PATH | O_DIRECTORY));
    MUSTER_TRY(MountAt(user_dir_, kSeenUserDir, ExistingPartOf(kSeenUserDir)));
    for (const pb::Mount& mount : plan_.site().mounts()) MUSTER_TRY(MountForSite(mount));
    if (!layout.workspace.empty()) MUSTER_TRY(MountWorkspace(layout, original));
    if (layout.has_own_tmp) MUSTER_TRY(MountTmp());
    if (!layout.has_own_shm) return {};
    return Cover("/dev/shm", DirsToKeepVisible(dir_, plan_),
                 [&] { return shm.valid() ? MountAt(shm, "/dev/shm", "/dev/shm") : MountShm("/dev/shm"); });
  }

 private:
  Result<Fd> OpenAsUser(int dir, const std::string& path, uint64_t resolve = RESOLVE_NO_MAGICLINKS) const {
    Fd file;
    MUSTER_TRY(job_user_.AsUser([&]() -> Status {
      MUSTER_ASSIGN(file, OpenFrom(dir, path, O_PATH, resolve));
      return {};
    }));
    return file;
  }

  // `mount` hides what is at `path`. Those of `dirs` that lie below it are then shown again.
  Status Cover(const std::string& path, std::vector<std::string> dirs, const std::function<Status()>& mount) {
    std::ranges::sort(dirs);
    std::vector<std::pair<std::string, Fd>> passed;
    for (const std::string& each : dirs) {
      if (!IsWithin(each, path) || each == path) continue;
      if (auto source = OpenAsUser(AT_FDCWD, each); source.ok() && IsDirectory(PathOfFd(source->get())))
        passed.emplace_back(each, std::move(*source));
    }
    MUSTER_TRY(mount());
    for (const auto& [each, source] : passed) {
      MUSTER_TRY(job_user_.AsUser([&each = each] { return MakeDirs(each, 0777); }));
      MUSTER_TRY(MountAt(source, each, each));
    }
    return {};
  }

  Status MountForSite(const pb::Mount& mount) {
    if (mount.source() == mount.target() && !mount.read_only()) return {};
    MUSTER_ASSIGN(const Fd source, Open(mount.source(), O_PATH));
    // A file can only take the place of a file.
    if (!IsDirectory(mount.source()) && !Exists(mount.target())) return {};
    MUSTER_TRY(MountAt(source, mount.target(), ExistingPartOf(mount.target())));
    MUSTER_ASSIGN(const Fd mounted, Open(mount.target(), O_PATH));
    return mount.read_only() ? MakeReadOnly(mounted) : Status();
  }

  Status MountWorkspace(const ViewLayout& layout, Fd& original) {
    const std::string& path = layout.workspace;
    MUSTER_ASSIGN(const Fd workspace,
                  OpenAsUser(user_dir_.get(), BaseName(WorkspaceDir("")), RESOLVE_NO_SYMLINKS));
    // One of the site's mounts may have hidden the mount point.
    const std::string reached =
        plan_.site().mounts().empty() ? layout.reached : ExistingPartOf(layout.reached);
    if (auto covered = OpenAsUser(AT_FDCWD, path);
        covered.ok() && reached == path && IsDirectory(PathOfFd(covered->get())))
      original = std::move(*covered);
    return Cover(path, MustersDirs(dir_, plan_), [&] { return MountAt(workspace, path, reached); });
  }

  // Setuid programs expect a /tmp that is root's, and sticky.
  Status MountTmp() {
    const std::string name = BaseName(OwnTmpDir(""));
    mkdirat(user_dir_.get(), name.c_str(), 0700);
    MUSTER_ASSIGN(const Fd own, OpenFrom(user_dir_.get(), name, O_RDONLY | O_DIRECTORY,
                                         RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV));
    if (fchmod(own.get(), 01777) != 0) return SystemError("cannot make its /tmp");
    return Cover("/tmp", DirsToKeepVisible(dir_, plan_), [&] { return MountAt(own, "/tmp", "/tmp"); });
  }

  Status MountAt(const Fd& source, const std::string& path, const std::string& reached) {
    if (reached != path) {
      MUSTER_ASSIGN(const Fd above, OpenAsUser(AT_FDCWD, reached));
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
    MUSTER_ASSIGN(const Fd target, OpenAsUser(AT_FDCWD, path));
    return BindMount(source, target);
  }

  const ReplicaDir& dir_;
  const JobUser& job_user_;
  const pb::SupervisorPlan& plan_;
  Fd user_dir_;
};

}  // namespace

std::vector<std::string> DirsToKeepVisible(const ReplicaDir& dir, const pb::SupervisorPlan& plan) {
  std::vector<std::string> dirs = MustersDirs(dir, plan);
  for (const std::string& path : {plan.prepare().dir(), plan.prepare().chdir()}) {
    if (path.starts_with('/')) dirs.push_back(Normalize(path));
  }
  for (const pb::Mount& mount : plan.site().mounts()) dirs.push_back(mount.target());
  return dirs;
}

Result<Fd> BuildView(const ReplicaDir& dir, const JobUser& job_user, const pb::SupervisorPlan& plan,
                     const ViewLayout& layout) {
  Fd original;
  MUSTER_TRY(ViewBuilder(dir, job_user, plan).Run(layout, original));
  return original;
}

}  // namespace muster::supervisor
