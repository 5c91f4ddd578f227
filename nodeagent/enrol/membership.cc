#include "nodeagent/enrol/membership.h"

#include <sys/socket.h>
#include <unistd.h>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/daemon/daemon.h"
#include "common/os/unix_socket.h"
#include "nodeagent/contract/replica_dir.h"
#include "nodeagent/enrol/identity.h"

namespace muster::agent {
namespace {

Status CheckNoJobRuns(const std::string& replicas_dir) {
  if (!Exists(replicas_dir)) return {};
  MUSTER_ASSIGN(const std::vector<std::string> names, ListDir(replicas_dir));
  for (const std::string& name : names) {
    const supervisor::ReplicaDir dir(Resolve(replicas_dir, name));
    if (!ConnectUnix(dir.ControlPath(), SOCK_SEQPACKET).ok()) continue;
    return Error{
        ErrorCode::kConflict, Format("job {} still runs on this host", Split(name, '-').at(0)),
        "drain the node first, or end all its jobs with `systemctl kill --kill-who=main muster-jobs`"};
  }
  return {};
}

}  // namespace

Status JoinFromStdin(const Config& config) {
  constexpr size_t kMaxTokenBytes = 65536;
  MUSTER_ASSIGN(const std::string token, ReadAll(STDIN_FILENO, kMaxTokenBytes));
  MUSTER_ASSIGN(const Identity before, LoadIdentity(config.state_dir));
  MUSTER_ASSIGN(const Identity identity, JoinNow(config, std::string(Trim(token))));
  const bool is_new = before.credential.certificate != identity.credential.certificate;
  return WriteAll(STDOUT_FILENO, Format("{} {}{}", identity.name, identity.cluster_id, is_new ? " new" : ""));
}

Status Leave(const Config& config, bool dry_run) {
  MUSTER_ASSIGN(const Identity identity, LoadIdentity(config.state_dir));
  MUSTER_TRY(WriteAll(STDOUT_FILENO, Format("{} {}", identity.name, identity.cluster_id)));
  if (dry_run || !Exists(config.state_dir)) return {};
  MUSTER_ASSIGN(const Fd lock, LockStateDir(config.state_dir));
  MUSTER_TRY(CheckNoJobRuns(config.state_dir + "/replicas"));
  MUSTER_TRY(supervisor::RemoveUserTree(config.state_dir + "/replicas"));
  // A cache_dir that an administrator chose may hold other things.
  MUSTER_TRY(supervisor::RemoveUserTree(config.state_dir + "/cache"));
  MUSTER_TRY(DeleteIdentity(config.state_dir));
  unlink(config.socket.c_str());
  for (const std::string& path :
       {config.state_dir + "/lock", config.state_dir + "/prefetch", BlobsDir(config), CopiesDir(config),
        BlobSocket(config), RebootNote(config), AdminsNote(config), GpusNote(config)})
    (void)RemoveTree(path);
  rmdir((config.state_dir + "/shm").c_str());
  rmdir((config.state_dir + "/kept").c_str());
  if (rmdir(config.state_dir.c_str()) == 0 || !Exists(config.state_dir + "/kept")) return {};
  return WriteAll(STDOUT_FILENO,
                  Format("\njobs' outputs that nobody has fetched stay in {}/kept", config.state_dir));
}

}  // namespace muster::agent
