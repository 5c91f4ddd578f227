#include <sys/socket.h>

#include <algorithm>
#include <set>

#include "client/api/transfer.h"
#include "client/cli/command.h"
#include "client/cli/terminal.h"
#include "common/format.h"
#include "common/job_dirs.h"
#include "common/net/event_loop.h"
#include "common/process.h"
#include "common/text.h"
#include "common/trees/destination.h"
#include "common/unix_socket.h"
#include "jobspec/model/spec.h"
#include "proto/cli.pb.h"
#include "proto/sharing_api.pb.h"

namespace muster::cli {
namespace {

Result<trees::Entries> CopyShared(const std::string& from, const std::string& to) {
  if (!Exists(DirName(DirName(from)))) {
    return Error{ErrorCode::kNotFound,
                 "the job's files lie in " + Quoted(from) + ", which this host does not have",
                 "run this on a host that has that shared path"};
  }
  if (IsWithin(Normalize(to), from)) return Invalid(Quoted(to) + " is where the files lie already");
  auto copied = trees::Copy(from, to, ProgressLine("copying").meter());
  return IsMissing(copied) && !Exists(from) ? trees::Entries() : copied;
}

// What the store has comes first, so that a node that is down keeps back only its own.
Result<trees::Entries> FetchStored(client::Client& client, const std::string& job, const std::string& tree,
                                   const std::string& to) {
  MUSTER_ASSIGN(trees::Entries entries, client::ReadTree(client, job, tree));
  std::map<std::string, trees::Entries> by_node;
  for (const auto& [path, entry] : entries) by_node[entry.kept().node()][path] = entry;
  Status all;
  for (const auto& [node, part] : by_node) {
    Status fetched = client::Download(
        client, job, part, to, "",
        ProgressLine(node.empty() ? "fetching" : "fetching from " + Printable(node)).meter());
    if (all.ok()) all = std::move(fetched);
  }
  MUSTER_TRY(all);
  return entries;
}

Result<trees::Entries> Fetch(client::Client& client, const pb::Job& job, bool checkpoint,
                             const std::string& to) {
  if (!job.output_dir().empty()) return CopyShared(checkpoint ? job.checkpoint_dir() : job.output_dir(), to);
  return FetchStored(client, job.id(), checkpoint ? job.checkpoint_tree() : job.output_tree(), to);
}

Error Nothing(const pb::Job& job, bool checkpoint) {
  std::string hint =
      checkpoint
          ? "a job publishes one by renaming a file in MUSTER_CHECKPOINT_DIR, or with `muster checkpoint`"
          : "a job writes them to MUSTER_OUTPUT_DIR";
  if (!checkpoint && !jobspec::IsFinal(job.state()) && job.output_dir().empty()) {
    hint = "they are saved when an attempt ends";
  }
  for (const pb::Replica& replica : job.replicas()) {
    if (!replica.kept_dir().empty()) {
      hint = Format("what could not be saved is in {}:{}", replica.node(), replica.kept_dir());
    }
  }
  return {ErrorCode::kNotFound, Format("job {} has no {}", job.id(), checkpoint ? "checkpoint" : "outputs"),
          hint};
}

void WarnOfMissing(const pb::Job& job, const trees::Entries& entries) {
  std::set<std::string> reached;
  for (const auto& [path, entry] : entries) reached.insert(entry.kept().replica());
  for (const pb::Replica& replica : job.replicas()) {
    if (replica.unsaved() && replica.state() == pb::Replica::LOST) {
      Warn(Format("{} was lost with {}, and with it what it had not yet saved", replica.name(),
                  replica.node()));
    } else if (!replica.kept_dir().empty() && !reached.contains(BaseName(replica.dir()))) {
      Warn(Format("{} has more files in {}:{}", replica.name(), replica.node(), replica.kept_dir()));
    }
  }
}

Result<int> Pull(const ParsedFlags& given) {
  if (given.words.empty() || given.words.size() > 2) {
    return Invalid("give one job's id or name, and perhaps a directory");
  }
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, given.words[0], client::Detail::kBrief));
  MUSTER_TRY(ExpectOwnJob(client, job));
  const bool checkpoint = given.Has("checkpoint");
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  const std::string dir = Resolve(
      here, given.words.size() == 2 ? given.words[1]
                                    : Format("{}-{}", checkpoint ? "checkpoint" : "output", job.id()));
  MUSTER_ASSIGN(const trees::Entries entries, Fetch(client, job, checkpoint, dir));
  if (entries.empty()) return Nothing(job, checkpoint);
  WarnOfMissing(job, entries);
  pb::Pulled pulled;
  pulled.set_dir(Printable(dir));
  pulled.set_files(std::ranges::count_if(
      entries, [](const auto& entry) { return entry.second.kind() != pb::FileEntry::DIRECTORY; }));
  pulled.set_bytes(trees::TotalBytes(entries));
  Note(Format("{} of job {} ({}) in {}", Count(pulled.files(), "file"), job.id(), FormatBytes(pulled.bytes()),
              dir));
  if (given.Has("json")) PrintJson(pulled);
  return 0;
}

Status AskToPublish(const std::string& replica_dir) {
  const auto stager = ConnectUnix(CheckpointSocket(replica_dir), SOCK_STREAM);
  const auto answer = stager.ok() ? ReadAll(stager->get(), size_t{1} << 20) : stager.error();
  if (answer.ok() && *answer == "\n") return {};
  const size_t end = answer.ok() ? answer->rfind('\n') : std::string::npos;
  if (end == std::string::npos) {
    return Error{ErrorCode::kFailed, "the process that publishes this replica's checkpoints is not running",
                 "it runs from the job's start, and the job must not kill it"};
  }
  return Error{ErrorCode::kFailed, answer->substr(0, end), answer->substr(end + 1)};
}

Result<int> Checkpoint(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  const std::string replica_dir = GetEnv("MUSTER_REPLICA_DIR");
  if (replica_dir.empty()) {
    return Invalid("this works only inside a job", "`muster pull JOB --checkpoint` fetches one");
  }
  pb::Published published;
  published.set_sent(IsWithin(GetEnv("MUSTER_CHECKPOINT_DIR"), replica_dir));
  if (const Status sent = published.sent() ? AskToPublish(replica_dir) : Status(); !sent.ok()) {
    return Error{ErrorCode::kFailed, "the checkpoint is not published: " + sent.error().message,
                 sent.error().hint};
  }
  pb::NoteCheckpointRequest note;
  note.set_job(Printable(GetEnv("MUSTER_JOB_ID")));
  // It only guides preemption, so a scheduler that is away is no error.
  if (auto client = published.sent() ? Error{} : Connect(); client.ok())
    (void)client->Call<pb::NoteCheckpointResponse>("NoteCheckpoint", note,
                                                   net::MonotonicNow() + std::chrono::seconds(2));
  if (given.Has("json")) PrintJson(published);
  return 0;
}

}  // namespace

std::vector<Command> FileCommands() {
  return {
      {.name = "pull",
       .summary = "Fetch a job's outputs, or its checkpoint",
       .usage = {"[OPTIONS] JOB [DIR]"},
       .flags =
           [] { return std::vector<Flag>{{.name = "checkpoint", .help = "The newest checkpoint instead"}}; },
       .run = Pull,
       .details = "DIR is output-ID or checkpoint-ID unless you name one. Files of the same name there are "
                  "replaced."},
      {.name = "checkpoint",
       .summary = "From inside a job, publish its replica's MUSTER_CHECKPOINT_DIR",
       .usage = {"[OPTIONS]"},
       .run = Checkpoint,
       .details = "It returns when the scheduler has it all. On a shared path it only notes the time,\nso "
                  "that the job is preempted where little work is lost."}};
}

}  // namespace muster::cli
