#include <algorithm>

#include "client/cli/jobs/commands.h"
#include "client/requests/experiments.h"
#include "client/session/late_changes.h"
#include "client/session/pull_conflicts.h"
#include "client/session/results.h"
#include "client/term/terminal.h"
#include "common/base/format.h"
#include "common/base/text.h"
#include "common/base/timestamps.h"
#include "common/net/event_loop.h"
#include "common/os/process.h"
#include "filetree/saves/path_choice.h"
#include "jobspec/model/spec.h"
#include "proto/cli.pb.h"
#include "proto/sharing_api.pb.h"

namespace muster::cli {
namespace {

using ListRequest = pb::ListFilesRequest;

std::vector<Flag> PullFlags() {
  return {{.name = "list", .help = "List the files instead of fetching them"},
          {.name = "path",
           .value = "PATH",
           .help = "Only this file or directory, or those that match it; may be repeated"},
          {.name = "checkpoint", .help = "Its MUSTER_CHECKPOINT_DIR instead"},
          {.name = "code", .help = "Its code instead, as it was submitted"},
          {.name = "unfinished",
           .help = "The files that were set aside as perhaps half written, instead of its last save"}};
}

Result<ListRequest> ReadChoice(const ParsedFlags& given) {
  if (given.Has("code") && (given.Has("checkpoint") || given.Has("unfinished")))
    return Invalid("--code goes with neither --checkpoint nor --unfinished", "pull them one after the other");
  ListRequest request;
  if (given.Has("checkpoint")) request.set_kind(ListRequest::CHECKPOINT);
  if (given.Has("code")) request.set_kind(ListRequest::CODE);
  request.set_unfinished(given.Has("unfinished"));
  for (const ParsedFlags::Given& flag : given.given) {
    if (flag.name == "path" && flag.value.empty())
      return Invalid("--path is empty", "`muster pull --list` shows the paths");
    if (flag.name == "path") request.add_paths(flag.value);
  }
  return request;
}

Error NothingToPull(const pb::Job& job, const ListRequest& request) {
  const auto nothing = [&](const std::string& what, std::string hint) {
    return Error{ErrorCode::kNotFound, Format("job {} has no {}", job.id(), what), std::move(hint)};
  };
  if (!request.paths().empty())
    return nothing("file " + Quoted(request.paths(0)), "`muster pull --list` shows what it has");
  if (request.kind() == ListRequest::CODE)
    return nothing("recorded code", !job.spec().snapshot().empty()
                                        ? "its snapshot was empty"
                                        : "it ran in place, in a directory that could not be recorded within "
                                          "a second, or in a home directory");
  const bool checkpoint = request.kind() == ListRequest::CHECKPOINT;
  std::string hint =
      checkpoint ? "a job writes that to MUSTER_CHECKPOINT_DIR; without --checkpoint, you get its other files"
                 : "it has changed nothing in its workspace, and written nothing to MUSTER_OUTPUT_DIR";
  if (!checkpoint && !job.has_files() && job.spec().snapshot().empty())
    hint =
        "it ran in place, so its files are where it wrote them, and it has written nothing to "
        "MUSTER_OUTPUT_DIR";
  if (!jobspec::IsFinal(job.state()) && job.has_files())
    hint = job.files().has_blocked_by()
               ? "its next save waits for " + job.files().blocked_by()
               : "its files are saved when none has changed for 2 s, and when an attempt ends";
  if (job.files().set_aside() && !request.unfinished())
    hint = "--unfinished has the files that were set aside";
  for (const pb::Replica& replica : job.replicas()) {
    if (!replica.kept_dir().empty())
      hint = Format("what could not be saved is in {}:{}", replica.node(), replica.kept_dir());
  }
  return nothing(checkpoint ? "checkpoint" : "outputs", hint);
}

void DropMatchedPaths(const pb::Job& job, const trees::Entries& entries, ListRequest& request) {
  const auto matches = [&](const std::string& path) {
    const saves::PathChoice choice({path}, job.spec().dir());
    return std::ranges::any_of(entries, [&](const auto& each) { return choice.Has(each.first); });
  };
  auto& paths = *request.mutable_paths();
  paths.erase(std::remove_if(paths.begin(), paths.end(), matches), paths.end());
}

void PrintFileList(const client::JobFiles& files, bool as_json) {
  pb::FileList list;
  Table table({"SIZE", "MODIFIED", "PATH"});
  for (const auto& [path, entry] : files.entries) {
    if (entry.kind() == pb::FileEntry::DIRECTORY) continue;
    pb::ListedFile& file = *list.add_files();
    file.set_path(IsUtf8(path) ? path : Printable(path));
    file.set_kind(entry.kind() == pb::FileEntry::LINK ? "link" : "file");
    file.set_size(entry.size());
    if (entry.modified_ns() > 0) *file.mutable_modified_at() = ToTimestamp(entry.modified_ns() / 1000);
    if (entry.kind() == pb::FileEntry::LINK) file.set_target(Printable(entry.target()));
    if (entry.has_kept()) file.set_node(entry.kept().node());
    file.set_unfinished(files.unfinished.contains(path));
    table.Add({FormatBytes(file.size()), file.has_modified_at() ? FormatLocal(file.modified_at()) : "-",
               path + (file.has_target() ? " -> " + file.target() : "") +
                   (file.has_node() ? " (only on " + file.node() + ")" : "") +
                   (file.unfinished() ? " (may be half written)" : "")});
  }
  as_json ? PrintJson(list, "files") : Print(table.Text());
}

Status CheckPullWords(const ParsedFlags& given, const char* noun) {
  if (!given.words.empty() && given.words.size() <= (given.Has("list") ? 1 : 2)) return {};
  return Invalid(
      Format("give one {}'s id or name{}", noun, given.Has("list") ? "" : ", and perhaps a directory"));
}

// The changes to the job's code while it waited, with only those fresh files that `request` asks for.
Result<LateChanges> ChooseLateChanges(client::Client& client, const pb::Job& job,
                                      const pb::Unrecorded& unrecorded, const ListRequest& request) {
  MUSTER_ASSIGN(LateChanges changes, FindLateChanges(client, job, unrecorded));
  const saves::PathChoice choice({request.paths().begin(), request.paths().end()}, job.spec().dir());
  std::erase_if(changes.fresh, [&](const auto& each) {
    return each.second.kind() != pb::FileEntry::FILE || (!request.paths().empty() && !choice.Has(each.first));
  });
  changes.Tell(job);
  return changes;
}

Status CopyFromSubmitDir(const pb::Job& job, trees::Entries& files, const std::string& dir) {
  if (files.empty() || Normalize(dir) == job.spec().dir()) return {};
  trees::Source source(job.spec().dir());
  source.Hash(files, [](uint64_t, uint64_t) {});
  MUSTER_TRY(MoveEditedAside(dir, job.id(), ToMicros(job.submitted_at()), files));
  MUSTER_TRY(trees::Write(files, dir, trees::Purpose::kDeliver,
                          std::bind_front(&trees::Source::Read, &source), [](uint64_t, uint64_t) {}));
  Note(
      Format("{} of job {} copied from {}", Count(files.size(), "changed file"), job.id(), job.spec().dir()));
  return {};
}

Result<int> Pull(const ParsedFlags& given) {
  MUSTER_TRY(CheckPullWords(given, "job"));
  MUSTER_ASSIGN(const ListRequest request, ReadChoice(given));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Job job, client::GetJob(client, given.words[0], client::Detail::kBrief));
  MUSTER_TRY(ExpectOwnJob(client, job));
  if (!given.Has("code") && !given.Has("unfinished")) WarnOfFiles(job);
  const auto payload =
      given.Has("code") && !job.spec().code().empty() ? client::GetPayload(client, job.id()) : Error{};
  MUSTER_ASSIGN(LateChanges late, payload.ok()
                                      ? ChooseLateChanges(client, job, payload->unrecorded(), request)
                                      : LateChanges());
  if (given.Has("list")) {
    MUSTER_ASSIGN(client::JobFiles files, ListFiles(client, job, request));
    late.EraseOutdated(files.entries);
    files.entries.merge(late.fresh);
    if (files.shared_error) Warn(files.shared_error->Line());
    ListRequest unmatched = request;
    DropMatchedPaths(job, files.entries, unmatched);
    if (!files.entries.empty() || request.paths().empty()) PrintFileList(files, given.Has("json"));
    return unmatched.paths().empty() ? Result<int>(0) : NothingToPull(job, unmatched);
  }
  MUSTER_ASSIGN(const std::string here, CurrentDir());
  const char* const kind = given.Has("checkpoint") ? "checkpoint" : given.Has("code") ? "code" : "output";
  const std::string dir =
      Resolve(here, given.words.size() == 2 ? given.words[1] : Format("{}-{}", kind, job.id()));
  ListRequest unmatched = request;
  MUSTER_TRY(CopyFromSubmitDir(job, late.fresh, dir));
  DropMatchedPaths(job, late.fresh, unmatched);
  const auto adjust = [&](const pb::Job& each, client::JobFiles& listed) {
    DropMatchedPaths(job, listed.entries, unmatched);
    late.EraseOutdated(listed.entries);
    if (!request.unfinished()) RenameUnfinished(dir, listed);
    return MoveEditedAside(dir, each.id(), ToMicros(each.submitted_at()), listed.entries);
  };
  MUSTER_ASSIGN(client::JobFiles files, PullFiles(client, job, request, dir, adjust));
  files.entries.merge(late.fresh);
  if (files.entries.empty() || !unmatched.paths().empty()) return NothingToPull(job, unmatched);
  if (!job.has_ended_at() && job.files().has_saved_at() && !given.Has("code"))
    Note("the job goes on; this is its save of " + FormatLocal(job.files().saved_at()));
  if (payload.ok()) TellOfUnrecorded(payload->unrecorded(), "not recorded");
  pb::Pulled pulled;
  pulled.set_dir(Printable(dir));
  pulled.set_files(CountFiles(files.entries));
  pulled.set_bytes(trees::TotalBytes(files.entries));
  if (given.Has("json")) PrintJson(pulled);
  return 0;
}

Result<int> PullBest(const ParsedFlags& given) {
  MUSTER_TRY(CheckPullWords(given, "experiment"));
  MUSTER_ASSIGN(client::Client client, Connect());
  MUSTER_ASSIGN(const pb::Experiment experiment, client::GetExperiment(client, given.words[0]));
  MUSTER_TRY(client::ExpectBest(experiment));
  Note(Format("the best trial{} is number {}, job {}", experiment.has_ended_at() ? "" : " so far",
              experiment.best().trial(), experiment.best().job()));
  ParsedFlags of_job = given;
  of_job.words[0] = experiment.best().job();
  return Pull(of_job);
}

Result<int> Checkpoint(const ParsedFlags& given) {
  MUSTER_TRY(ExpectNoWords(given));
  if (GetEnv("MUSTER_REPLICA_DIR").empty()) {
    return Invalid("this works only inside a job", "`muster pull JOB --checkpoint` fetches one");
  }
  const auto sent = client::SaveOwnFiles();
  if (!sent.ok())
    return Error{ErrorCode::kFailed, "the checkpoint is not published: " + sent.error().message,
                 sent.error().hint};
  pb::Published published;
  published.set_sent(*sent);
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

std::vector<Command> TunePullCommands() {
  return {{.name = "tune pull",
           .summary = "Fetch what the best trial has written",
           .usage = {"[OPTIONS] EXPERIMENT [DIR]"},
           .flags = PullFlags,
           .run = PullBest,
           .details = "It is `muster pull` for that trial's job."}};
}

std::vector<Command> FileCommands() {
  return {
      {.name = "pull",
       .summary = "Fetch what a job has written, also while it runs",
       .usage = {"[OPTIONS] JOB [DIR]"},
       .flags = PullFlags,
       .run = Pull,
       .details =
           "It brings what the job changed in its workspace, at the same relative paths, and its\n"
           "MUSTER_OUTPUT_DIR. DIR is output-ID, checkpoint-ID or code-ID unless you name one. Files of the\n"
           "same name there are replaced; those that you have changed meanwhile become "
           "NAME.before-job-ID.\n\n"
           "  muster pull 17 . --path out/model.safetensors"},
      {.name = "checkpoint",
       .summary = "From inside a job, save its replica's files at once",
       .usage = {"[OPTIONS]"},
       .run = Checkpoint,
       .details = "It returns when the scheduler has them all. On a shared path it only notes the time,\nso "
                  "that the job is preempted where little work is lost."}};
}

}  // namespace muster::cli
