#include "client/cli/command.h"
#include "client/cli/terminal.h"
#include "client/local/cluster.h"
#include "client/local/daemons.h"
#include "common/format.h"
#include "common/text.h"

namespace muster::cli {
namespace {

Result<std::string> ExpectDir(const ParsedFlags& given) {
  if (given.words.size() != 1 || given.words[0].empty() || !IsUtf8(given.words[0])) {
    return Invalid("give one directory");
  }
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  return Resolve(here, given.words[0]);
}

Result<int> BackUp(const ParsedFlags& given) {
  pb::CreateBackupRequest request;
  MUSTER_ASSIGN(*request.mutable_dir(), ExpectDir(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Backup backup, client.Call<pb::Backup>("CreateBackup", request));
  Note(Format("backup {} is in {}, on the scheduler's host", backup.number(), backup.dir()));
  if (given.Has("json")) PrintJson(backup);
  return 0;
}

Result<int> Restore(const ParsedFlags& given) {
  pb::Backup backup;
  MUSTER_ASSIGN(*backup.mutable_dir(), ExpectDir(given));
  MUSTER_ASSIGN(const client::Endpoint endpoint, client::FindEndpoint());
  if (given.Has("config") || endpoint.socket == client::kSystemSocket) {
    std::vector<std::string> options = {"--restore", backup.dir()};
    MUSTER_ASSIGN(const std::string here, CurrentDir());
    if (given.Has("config")) options.push_back("--config=" + Resolve(here, given.Value("config")));
    MUSTER_TRY(local::Daemon("muster-scheduler", "", "").RunOnce(options));
    Note("restored; start the scheduler again");
  } else if (endpoint.local_dir.empty()) {
    return Invalid("a restore works on the scheduler's own host", "run it there");
  } else {
    MUSTER_ASSIGN(local::Cluster cluster, local::Cluster::Lock(endpoint.local_dir));
    MUSTER_TRY(cluster.Restore(backup.dir()));
    Note(Format("restored the cluster in {}", endpoint.local_dir));
  }
  Note(
      "jobs that may have run since the backup are held: `muster queue` shows them, and `muster release` "
      "lets them go");
  if (given.Has("json")) PrintJson(backup);
  return 0;
}

}  // namespace

std::vector<Command> AdminCommands() {
  return {
      {.name = "admin backup",
       .summary = "Back up the scheduler's store while it runs",
       .usage = {"DIR"},
       .run = BackUp,
       .details =
           "DIR is on the scheduler's host. Backups in one DIR share their files. They have jobs, nodes,\n"
           "tokens and the cluster's key, but no logs or checkpoints."},
      {.name = "admin restore",
       .summary = "Replace the scheduler's store with the newest backup in a directory",
       .usage = {"[OPTIONS] DIR"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "config",
                  .value = "FILE",
                  .help = "The configuration of a scheduler that `muster up` did not start; stop it first"}};
           },
       .run = Restore,
       .details = "Running jobs run on. The store that is replaced is kept beside the new one."}};
}

}  // namespace muster::cli
