#include "nodeagent/supervisor/mounts.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"

namespace muster::supervisor {
namespace {

Status Mount(const std::string& source, const std::string& target, const char* type, uint64_t flags,
             const std::string& options = "") {
  if (mount(source.c_str(), target.c_str(), type, flags, options.c_str()) == 0) return {};
  return SystemError("cannot mount");
}

// An entry that has gone meanwhile is no error.
Status MirrorEntry(const Fd& dir, const std::string& name, const std::string& staging) {
  const Fd source(openat(dir.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  const std::string path = staging + "/" + name;
  struct stat status{};
  if (fstat(source.get(), &status) != 0) return {};
  if (S_ISLNK(status.st_mode)) {
    std::error_code gone;
    std::filesystem::copy_symlink(PathOfFd(dir.get()) + "/" + name, path, gone);
    return {};
  }
  MUSTER_TRY(S_ISDIR(status.st_mode) ? MakeDirs(path) : WriteFile(path, ""));
  MUSTER_ASSIGN(const Fd target, Open(path, O_PATH));
  return BindMount(source, target);
}

}  // namespace

Status UnshareMounts() {
  const uid_t uid = geteuid();
  const gid_t gid = getegid();
  if (unshare(uid == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) != 0)
    return SystemError(uid == 0 ? "cannot make a mount namespace" : "cannot make a user namespace");
  if (uid != 0) {
    MUSTER_TRY(WriteFile("/proc/self/setgroups", "deny"));
    MUSTER_TRY(WriteFile("/proc/self/uid_map", Format("{0} {0} 1", uid)));
    MUSTER_TRY(WriteFile("/proc/self/gid_map", Format("{0} {0} 1", gid)));
  }
  // The node's later mounts still arrive, and none of the replica's gets out.
  return Mount("", "/", nullptr, MS_REC | MS_SLAVE);
}

Status BindMount(const Fd& source, const Fd& target) {
  return Mount(PathOfFd(source.get()), PathOfFd(target.get()), nullptr, MS_BIND | MS_REC);
}

Status MakeReadOnly(const Fd& mounted) {
  struct statvfs about{};
  fstatvfs(mounted.get(), &about);
  // These have the same values in both sets of flags, and a user namespace may not drop them.
  const uint64_t kept = about.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
  return Mount("", PathOfFd(mounted.get()), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | kept);
}

Status GraftPath(const Fd& dir, const std::string& dir_path, DirRights rights, const std::string& wanted,
                 const std::string& staging) {
  const std::string rest = wanted.substr(dir_path == "/" ? 1 : dir_path.size() + 1);
  MUSTER_TRY(
      Mount("muster", staging, "tmpfs", MS_NOSUID | MS_NODEV, rights.can_list ? "mode=755" : "mode=711"));
  // Or it would be copied into itself, with the entry that it lies in.
  MUSTER_TRY(Mount("", staging, nullptr, MS_UNBINDABLE));
  umask(0);
  MUSTER_TRY(MakeDirs(staging + "/" + rest, 0755));
  if (rights.can_enter) {
    MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(PathOfFd(dir.get())));
    for (const std::string& name : names) {
      if (name != Split(rest, '/')[0]) MUSTER_TRY(MirrorEntry(dir, name, staging));
    }
  }
  MUSTER_ASSIGN(const Fd cover, Open(staging, O_PATH | O_DIRECTORY));
  MUSTER_TRY(Mount("", staging, nullptr, MS_PRIVATE));
  // What a job wrote there would vanish with it.
  MUSTER_TRY(MakeReadOnly(cover));
  MUSTER_TRY(Mount(staging, PathOfFd(dir.get()), nullptr, MS_MOVE));
  if (dir_path == "/" && (fchdir(cover.get()) != 0 || chroot(".") != 0))
    return SystemError("cannot change the root");
  return {};
}

Status OverlayMount(const Fd& lower, const Fd& upper, const Fd& work, const Fd& target) {
  return Mount("muster", PathOfFd(target.get()), "overlay", MS_NOSUID | MS_NODEV,
               Format("userxattr,lowerdir={},upperdir={},workdir={}", PathOfFd(lower.get()),
                      PathOfFd(upper.get()), PathOfFd(work.get())));
}

Status RegainMountRights() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  if (syscall(SYS_capget, &header, sets.data()) != 0) return SystemError("cannot read its capabilities");
  // An overlay keeps a directory of mode 0 for itself.
  sets[0].effective |= 1U << CAP_SYS_ADMIN | 1U << CAP_DAC_OVERRIDE;
  return syscall(SYS_capset, &header, sets.data()) == 0 ? Status()
                                                        : SystemError("cannot regain the right to mount");
}

}  // namespace muster::supervisor
