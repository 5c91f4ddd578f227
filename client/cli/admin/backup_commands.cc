// The commands that back up, restore and check what the scheduler stores.
#include <unistd.h>

#include "client/cli/admin/commands.h"
#include "client/host/run.h"
#include "client/host/setup.h"
#include "client/local/cluster.h"
#include "client/requests/members.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "common/proto/json.h"
#include "proto/backup.pb.h"

namespace muster::cli {
namespace {

Result<std::string> Absolute(const std::string& path) {
  if (path.empty() || !IsUtf8(path)) return Invalid("give one directory");
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  return Resolve(here, path);
}

Result<std::string> ExpectDir(const ParsedFlags& given) {
  return Absolute(given.words.size() == 1 ? given.words[0] : "");
}

std::vector<Flag> WithPassphraseFlags(std::vector<Flag> flags) {
  flags.push_back(
      {.name = "passphrase", .help = "Ask for the passphrase of the store's key, or read it from stdin"});
  flags.push_back({.name = "passphrase-file", .value = "FILE", .help = "Its first line is that passphrase"});
  return flags;
}

// Empty if none is given.
Result<std::string> ReadPassphrase(const ParsedFlags& given, std::string_view prompt = "Passphrase: ") {
  constexpr size_t kMaxBytes = 4096;
  if (!given.Has("passphrase") && !given.Has("passphrase-file")) return std::string();
  MUSTER_ASSIGN(const std::string bytes, given.Has("passphrase-file")
                                             ? ReadFile(given.Value("passphrase-file"), kMaxBytes)
                                             : ReadHidden(prompt, kMaxBytes));
  MUSTER_ASSIGN(std::string text, NormalizeTextFile(bytes));
  text.resize(std::min(text.find('\n'), text.size()));
  if (text.empty() || !IsUtf8(text)) return Invalid("the passphrase is empty, or not UTF-8");
  return text;
}

Result<int> BackUp(const ParsedFlags& given) {
  pb::CreateBackupRequest request;
  MUSTER_ASSIGN(*request.mutable_dir(), ExpectDir(given));
  if (given.Has("keep")) {
    MUSTER_ASSIGN(const int64_t keep, given.Integer("keep", 1, 10'000));
    request.set_keep(static_cast<uint32_t>(keep));
  }
  MUSTER_ASSIGN(*request.mutable_passphrase(), ReadPassphrase(given));
  if (given.Has("passphrase") && isatty(STDIN_FILENO) == 1) {
    MUSTER_ASSIGN(const std::string again, ReadPassphrase(given, "Once more: "));
    if (again != request.passphrase()) return Invalid("the two passphrases differ");
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  if (given.Has("if-leading")) {
    MUSTER_ASSIGN(const pb::Cluster cluster, client.Call<pb::Cluster>("GetCluster", pb::GetClusterRequest()));
    if (const auto* leader = client::LeaderOf(cluster);
        leader != nullptr && !net::InterfaceOf(leader->address()).ok()) {
      Note(Printable(leader->name()) + " leads, and makes the backups");
      return 0;
    }
  }
  MUSTER_ASSIGN(const pb::Backup backup, client.Call<pb::Backup>("CreateBackup", request));
  Note(Format("backup {} is in {}, on the scheduler's host: {}, with {} of new files and logs",
              backup.number(), backup.dir(), FormatBytes(backup.bytes()),
              FormatBytes(backup.copied_bytes())));
  for (const std::string& warning : backup.warnings()) Warn(warning);
  if (!backup.has_passphrase())
    Warn(
        "it has no passphrase, so whoever can read it can read all secrets; give --passphrase or "
        "--passphrase-file");
  if (given.Has("json")) PrintJson(backup);
  return backup.found_damage() ? 1 : 0;
}

// The path of the scheduler.yaml in a backup, or in the newest that has one. Empty if there is none.
std::string SavedConfig(const std::string& dir, const std::string& number) {
  uint64_t chosen = ParseDigits(number).value_or(0);
  if (const auto names = ListDir(dir + "/manifests"); number.empty() && names.ok()) {
    for (const std::string& name : *names) chosen = std::max(chosen, ParseDigits(name).value_or(0));
  }
  const std::string path = Format("{}/config/{}/scheduler.yaml", dir, chosen);
  return Exists(path) ? path : "";
}

// The directory of the local cluster that is meant, or empty for the host's own scheduler. Root on a bare
// host means the latter, as does a backup that came from such a scheduler.
Result<std::string> ChooseLocalCluster(const std::string& saved_config) {
  MUSTER_ASSIGN(const client::Endpoint endpoint, client::FindEndpoint());
  if (endpoint.socket == client::kSystemSocket || endpoint.socket == client::kAgentSocket)
    return std::string();
  if (endpoint.local_dir.empty()) return Invalid("this works on the scheduler's own host", "run it there");
  if (!GetEnv("MUSTER_DIR").empty()) return endpoint.local_dir;
  const auto config = ReadFile(saved_config, size_t{1} << 20);
  const bool is_local = config.ok() ? local::IsLocalConfig(*config)
                                    : geteuid() != 0 || Exists(endpoint.local_dir + "/cluster.yaml");
  return is_local ? endpoint.local_dir : "";
}

Result<std::string> RunWithConfig(const ParsedFlags& given, std::vector<std::string> options,
                                  const std::string& input = "") {
  MUSTER_ASSIGN(const std::string config, Absolute(given.Value("config")));
  options.push_back("--config=" + config);
  return host::RunDaemon("muster-scheduler", options, input);
}

Result<int> Restore(const ParsedFlags& given) {
  MUSTER_ASSIGN(const std::string dir, ExpectDir(given));
  std::vector<std::string> options = {"--restore", dir};
  if (given.Has("number")) {
    MUSTER_TRY(given.Integer("number", 1, INT32_MAX));
    options.push_back("--number=" + given.Value("number"));
  }
  MUSTER_ASSIGN(const std::string passphrase, ReadPassphrase(given));
  if (!passphrase.empty()) options.emplace_back("--passphrase");
  const std::string saved_config = SavedConfig(dir, given.Value("number"));
  MUSTER_ASSIGN(const std::string local_dir,
                given.Has("config") ? std::string() : ChooseLocalCluster(saved_config));
  std::string outcome;
  std::vector<std::string> notes;
  if (given.Has("config")) {
    MUSTER_ASSIGN(outcome, RunWithConfig(given, options, passphrase));
    notes = {"start the scheduler again"};
  } else if (!local_dir.empty()) {
    MUSTER_ASSIGN(local::Cluster cluster, local::Cluster::Lock(local_dir));
    MUSTER_ASSIGN(outcome, cluster.RunInPlaceOfScheduler(options, true, passphrase));
    notes = {"the cluster is in " + local_dir};
  } else {
    if (!IsDirectory(dir + "/meta") && geteuid() == 0)
      return Error{ErrorCode::kFailed, "there is no backup in " + dir,
                   "name a directory that `muster admin backup` wrote"};
    MUSTER_ASSIGN(const pb::HostSetup done,
                  host::RestoreScheduler(options, passphrase, saved_config, outcome));
    notes.assign(done.notes().begin(), done.notes().end());
    if (done.started())
      notes.push_back(
          Format("the scheduler runs at {}; if that is a new address, tell the nodes with `muster node add`",
                 done.scheduler()));
  }
  pb::Backup backup;
  MUSTER_TRY(FromJson(outcome, backup));
  Note(Format("restored backup {} of {}", backup.number(), backup.dir()));
  for (const std::string& note : notes) Note(note);
  for (const std::string& warning : backup.warnings()) Note(Printable(warning));
  Note(
      "any jobs that may have run since the backup are held: `muster queue` shows them, and `muster release` "
      "lets them go");
  Note(
      "nodes that were drained or removed since the backup are back in service; so are tokens that were "
      "revoked and users that were disabled, if the old store is lost");
  if (given.Has("json")) PrintJson(backup);
  return 0;
}

Result<pb::DataCheck> CheckStopped(const ParsedFlags& given, const pb::CheckDataRequest& request) {
  std::vector<std::string> options = {"--verify"};
  if (request.repair()) options.insert(options.end(), {"--repair", request.backup_dir()});
  MUSTER_ASSIGN(const std::string local_dir, given.Has("config") ? std::string() : ChooseLocalCluster(""));
  std::string outcome;
  if (given.Has("config")) {
    MUSTER_ASSIGN(outcome, RunWithConfig(given, options));
  } else if (!local_dir.empty()) {
    MUSTER_ASSIGN(local::Cluster cluster, local::Cluster::Lock(local_dir));
    MUSTER_ASSIGN(outcome, cluster.RunInPlaceOfScheduler(options, false));
  } else {
    MUSTER_ASSIGN(outcome, host::RunInPlaceOfScheduler(options));
  }
  pb::DataCheck check;
  MUSTER_TRY(FromJson(outcome, check));
  return check;
}

Result<int> Check(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  pb::CheckDataRequest request;
  request.set_repair(given.Has("repair"));
  if (given.Has("from")) {
    if (!request.repair()) return Invalid("--from says where --repair looks", "add --repair");
    MUSTER_ASSIGN(*request.mutable_backup_dir(), Absolute(given.Value("from")));
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  const bool is_here = !client.endpoint().socket.empty();
  auto check = given.Has("config") ? Error{} : client.Call<pb::DataCheck>("CheckData", request);
  if (given.Has("config") || (is_here && !check.ok() && check.error().code == ErrorCode::kUnavailable))
    check = CheckStopped(given, request);
  MUSTER_TRY(check);
  const int status = check->unrepaired() == 0 ? 0 : 1;
  if (given.Has("json")) {
    PrintJson(*check);
    return status;
  }
  for (const pb::DataCheck::Problem& problem : check->problems()) {
    const std::string jobs =
        Format("; it touches job{} {}", problem.jobs_size() > 1 ? "s" : "", Join(problem.jobs(), ", "));
    Print(Format("{}: {}{}\n", problem.repaired() ? "repaired" : "damaged", problem.message(),
                 problem.jobs().empty() ? "" : jobs));
  }
  Note(Format("checked {} and {}: {}", Count(check->checked_jobs(), "job"),
              Count(check->checked_files(), "file"),
              status == 0 ? "all is whole" : Count(check->unrepaired(), "problem") + " left"));
  if (status != 0)
    Note(request.repair() ? "no good copy was found; name another backup with --from"
                          : "--repair looks for good copies on any standbys, and in the last backup");
  return status;
}

Flag ConfigFlag() {
  return {.name = "config",
          .value = "FILE",
          .help = "The configuration of a scheduler that you start by hand; stop it first"};
}

}  // namespace

std::vector<Command> BackupCommands() {
  return {
      {.name = "admin backup",
       .summary = "Back up all that the scheduler stores, while it runs",
       .usage = {"[OPTIONS] DIR"},
       .flags =
           [] {
             return WithPassphraseFlags(
                 {{.name = "keep", .value = "N", .help = "Delete all but the newest N backups in DIR"},
                  {.name = "if-leading", .help = "Do nothing on a standby; for a timer on each scheduler"}});
           },
       .run = BackUp,
       .details = "DIR is on the scheduler's host. A backup has the store, the jobs' files and logs, the "
                  "configuration\n"
                  "and the cluster's keys. It copies only what the backups in DIR lack."},
      {.name = "admin restore",
       .summary = "Bring the cluster back from a backup, on this host",
       .usage = {"[OPTIONS] DIR"},
       .flags =
           [] {
             return WithPassphraseFlags(
                 {{.name = "number", .value = "N", .help = "That backup (default: the newest)"},
                  ConfigFlag()});
           },
       .run = Restore,
       .details = "As root, it sets up the scheduler's service if the host has none. Running jobs run "
                  "on. Nothing is\n"
                  "deleted: the store that is replaced is kept beside the new one."},
      {.name = "admin check",
       .summary = "Verify the store, the jobs' files and their logs",
       .usage = {"[--repair [--from DIR]]"},
       .flags =
           [] {
             return std::vector<Flag>{
                 {.name = "repair", .help = "Replace what is damaged with good copies"},
                 {.name = "from",
                  .value = "DIR",
                  .help = "The backups to take them from (default: the last one's directory)"},
                 ConfigFlag()};
           },
       .run = Check,
       .details = "It names the jobs that damage touches, and exits with 1 if any is left. On the "
                  "scheduler's host it also\n"
                  "works while the scheduler is down; --repair then mends a store whose newest changes "
                  "are torn or lost."}};
}

}  // namespace muster::cli
