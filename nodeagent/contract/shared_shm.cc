#include "nodeagent/contract/shared_shm.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/os/checksum.h"

namespace muster::supervisor {
namespace {

std::string ShmBase(const ReplicaDir& dir) { return DirName(DirName(dir.path())) + "/shm"; }

std::string HoldPath(const ReplicaDir& dir, const pb::ReplicaId& id) {
  return Resolve(ShmBase(dir), BaseName(id.attempt_uid()) + ".hold");
}

// Several agents may share a host.
std::string ShmPath(const ReplicaDir& dir, const pb::ReplicaId& id) {
  const std::string name = BaseName(id.attempt_uid());
  return geteuid() == 0 ? Resolve(ShmBase(dir), name)
                        : Format("/dev/shm/muster-{}-{:08x}", name, Checksum(ShmBase(dir)));
}

Result<Fd> OpenLocked(const std::string& path, int flags, int operation) {
  MUSTER_ASSIGN(Fd file, Open(path, O_RDONLY | flags));
  if (flock(file.get(), operation) != 0) return SystemError("cannot lock " + path);
  return file;
}

}  // namespace

Status MountShm(const std::string& path) {
  if (mount("muster", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777") == 0) return {};
  return SystemError("cannot mount " + path);
}

Result<SharedShm> JoinSharedShm(const ReplicaDir& dir, const pb::ReplicaId& id) {
  MUSTER_TRY(MakeDirs(ShmBase(dir)));
  MUSTER_ASSIGN(const Fd turn, OpenLocked(ShmBase(dir), O_DIRECTORY, LOCK_EX));
  SharedShm shm{ShmPath(dir, id)};
  MUSTER_ASSIGN(shm.hold, OpenLocked(HoldPath(dir, id), O_CREAT, LOCK_SH));
  MUSTER_TRY(MakeDirs(shm.path));
  struct stat status{};
  if (lstat(shm.path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
    return Error{ErrorCode::kFailed, shm.path + " is another user's"};
  const bool is_mounted = (status.st_mode & S_ISVTX) != 0;
  if (geteuid() == 0 && !is_mounted) MUSTER_TRY(MountShm(shm.path));
  return shm;
}

void DropSharedShm(const ReplicaDir& dir, const pb::ReplicaId& id) {
  const auto turn = OpenLocked(ShmBase(dir), O_DIRECTORY, LOCK_EX);
  if (!turn.ok() || !OpenLocked(HoldPath(dir, id), 0, LOCK_EX | LOCK_NB).ok()) return;
  if (geteuid() == 0) umount2(ShmPath(dir, id).c_str(), MNT_DETACH);
  (void)RemoveTree(ShmPath(dir, id));
  unlink(HoldPath(dir, id).c_str());
}

}  // namespace muster::supervisor
