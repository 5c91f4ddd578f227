#include "client/cli/admin/commands.h"
#include "client/local/cluster.h"
#include "client/local/daemons.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "proto/sharing_api.pb.h"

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

Result<int> Reload(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::ReloadConfigRequest request;
  request.set_check(given.Has("check"));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const auto keys, client.Call<pb::ReloadConfigResponse>("ReloadConfig", request));
  const std::string changed = keys.changed().empty() ? "nothing" : Join(keys.changed(), ", ");
  Note(request.check() ? "the configuration is valid; a reload would change " + changed
                       : "reloaded, which changed " + changed);
  if (!keys.need_restart().empty())
    Warn("these take a restart of the scheduler: " + Join(keys.need_restart(), ", "));
  for (const std::string& warning : keys.warnings()) Warn(warning);
  if (given.Has("json")) PrintJson(keys);
  return 0;
}

}  // namespace

std::vector<Command> AdminCommands() {
  return {
      {.name = "admin reload",
       .summary = "Have the scheduler read its configuration again",
       .usage = {"[--check]"},
       .flags = [] { return std::vector<Flag>{{.name = "check", .help = "Only say what would change"}}; },
       .run = Reload,
       .details = "A configuration with an error changes nothing. Running jobs run on."},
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
