#include "nodeagent/stage/replica_files.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/net/event_loop.h"
#include "filetree/saves/job_dirs.h"
#include "filetree/saves/stored_changes.h"
#include "nodeagent/stage/data_sets.h"
#include "proto/files_api.pb.h"

namespace muster::stage {
namespace {

using supervisor::SavesThroughScheduler;

std::string DirOf(saves::Area area, const std::string& files_dir) {
  return area == pb::Area::CHECKPOINT ? CheckpointDir(files_dir) : OutputDir(files_dir);
}

// A container's processes may make files that belong to its other users, which only its root can read.
void BecomeContainerRoot(const pb::ExecEnvironment& exec_env) {
  if (exec_env.container_pid() == 0 || geteuid() == 0) return;
  const auto space = Open(Format("/proc/{}/ns/user", exec_env.container_pid()), O_RDONLY);
  // The kernel refuses while it still counts a thread that has just been joined.
  for (int tries = 0; space.ok() && setns(space->get(), CLONE_NEWUSER) != 0 && errno == EINVAL && tries < 100;
       ++tries)
    std::this_thread::sleep_for(Millis(1));
}

// A file that was over the quota lies in the directory of the job that wrote it, and goes with that job. This
// job has its own copy by now, and saves that.
void AdoptUnsentFiles(uint64_t job, const trees::Entries& restored, saving::Tracker& tracker) {
  for (const auto& [path, entry] : restored) {
    if (entry.has_kept() && !entry.kept().replica().starts_with(Format("{}-", job))) tracker.SaveAgain(path);
  }
}

// Data that stays in its place is what the submitter had, and would hide these changes of earlier jobs.
Status ExpectNoneInData(const pb::Prepare& prepare, const trees::Entries& changes) {
  for (const std::string& place : DataInWorkspace(prepare)) {
    for (auto at = changes.lower_bound(place); at != changes.end() && at->first.starts_with(place); ++at) {
      if (at->second.kind() == pb::FileEntry::DIRECTORY || !IsWithin("/" + at->first, "/" + place)) continue;
      return Error{ErrorCode::kFailed,
                   Format("a job before it has changed {}, which --data {} would hide", Quoted(at->first),
                          Quoted(place)),
                   "drop that --data, or read that job's files with --data job:JOB/PATH"};
    }
  }
  return {};
}

}  // namespace

Status ReplicaFiles::FetchBase(pb::ExecEnvironment& exec_env) {
  if (prepare_.chdir().empty() && !prepare_.has_container() &&
      access(exec_env.work_dir().c_str(), X_OK) != 0) {
    MUSTER_TRY(MakeDirs(WorkspaceDir(context_.dir().UserDir())));
    exec_env.set_work_dir(context_.plan().seen_workspace());
  }
  MUSTER_TRY(LearnOfSaves());
  if (!prepare_.snapshot().empty()) MUSTER_TRY(FetchWorkspace(exec_env));
  return supervisor::MakeFileDirs(context_.dir(), prepare_);
}

Status ReplicaFiles::FetchSaves() {
  return SavesThroughScheduler(prepare_) ? FetchFileDirs() : SeedSharedFiles();
}

Status ReplicaFiles::LearnOfSaves() {
  files_ = prepare_.files();
  if (files_.inherits()) MUSTER_TRY(AskForInheritance());
  for (const std::string& note : files_.notes()) context_.Note(note);
  return {};
}

Status ReplicaFiles::AskForInheritance() {
  MUSTER_ASSIGN(const auto starting,
                context_.client().Call<pb::StartingFiles>("GetStartingFiles", pb::GetStartingFilesRequest()));
  files_.set_workspace(starting.files().workspace());
  files_.set_inherited(starting.files().inherited());
  if (SavesThroughScheduler(prepare_)) files_.set_output(starting.files().output());
  // One replica fills a shared directory for all, and speaks for all.
  if (SavesThroughScheduler(prepare_) || prepare_.id().position() == 0) {
    files_.set_checkpoint(starting.files().checkpoint());
    files_.set_resume_dir(starting.resume_dir());
  }
  if (prepare_.id().position() == 0) *files_.mutable_notes() = starting.notes();
  return {};
}

Status ReplicaFiles::FetchWorkspace(pb::ExecEnvironment& exec_env) {
  const std::string dir = WorkspaceDir(context_.dir().UserDir());
  MUSTER_ASSIGN(const std::string cache, context_.HoldCache("code"));
  auto snapshot = context_.ReadTree(prepare_.snapshot(), cache);
  MUSTER_TRY(context_.Fetch(snapshot, dir, trees::Purpose::kWorkingCopy, "fetching the snapshot", cache));
  base_ = std::move(*snapshot);
  MUSTER_ASSIGN(const trees::Entries inherited,
                Restore(files_.inherited(), dir, "fetching the files of the jobs before it"));
  for (const auto& [path, entry] : inherited) {
    if (entry.kind() != pb::FileEntry::REMOVED) trees::Apply(entry, base_);
  }
  MUSTER_ASSIGN(shown_, ShowLeftOut(context_, base_));
  // The files of an overlay must not be changed behind its back.
  if (!shown_.overlaid.empty()) obstacle_ = "it sees the node's own " + Quoted(shown_.overlaid[0]);
  const auto real = [&](const std::string& seen) {
    return supervisor::RealPath(context_.dir(), context_.plan(), seen);
  };
  // What a script saves beside itself is then in the workspace.
  if (const std::string& origin = prepare_.script_origin(); IsWithin(origin, prepare_.dir())) {
    const std::string seen = supervisor::SeenPath(context_.plan(), origin);
    const auto text = ReadFile(real(seen), prepare_.payload().script().size());
    const bool is_program = !prepare_.command().empty() && prepare_.command(0) == origin;
    if (text.ok() && *text == prepare_.payload().script() &&
        (!is_program || access(real(seen).c_str(), X_OK) == 0))
      exec_env.set_script(seen);
  }
  if (!IsWithin(exec_env.work_dir(), context_.plan().seen_workspace()) ||
      IsDirectory(real(exec_env.work_dir())))
    return {};
  return Error{ErrorCode::kFailed, "the snapshot has no directory " + Quoted(prepare_.chdir()),
               "check --chdir, and the ignore files"};
}

// They are watched from here on, so that what a setup writes there is kept.
Status ReplicaFiles::FetchFileDirs() {
  for (const saves::Area area : {pb::Area::OUTPUT, pb::Area::CHECKPOINT}) {
    const bool is_checkpoint = area == pb::Area::CHECKPOINT;
    const std::string dir = DirOf(area, context_.dir().UserDir());
    MUSTER_ASSIGN(const trees::Entries entries,
                  Restore(is_checkpoint ? files_.checkpoint() : files_.output(), dir,
                          is_checkpoint ? "fetching the checkpoint" : "fetching earlier outputs"));
    saving::Tracker& tracker = AddTracker(area, dir, DirOf(area, context_.plan().seen_user_dir()));
    tracker.TakeBaseline(false, true);
    tracker.LearnHashes(entries, true);
    AdoptUnsentFiles(prepare_.id().job(), entries, tracker);
  }
  has_copied_checkpoint_ = !files_.resume_dir().empty() && files_.checkpoint().empty();
  return has_copied_checkpoint_ ? CopyResumed(CheckpointDir(context_.dir().UserDir())) : Status();
}

// Once, or a restart would go back to it.
Status ReplicaFiles::SeedSharedFiles() {
  const std::string mark = files_.dir() + "/resumed";
  if ((files_.checkpoint().empty() && files_.resume_dir().empty()) || Exists(mark)) return {};
  if (files_.checkpoint().empty()) MUSTER_TRY(CopyResumed(CheckpointDir(files_.dir())));
  MUSTER_TRY(Restore(files_.checkpoint(), CheckpointDir(files_.dir()), "fetching the checkpoint"));
  return ReplaceFile(mark, "");
}

Status ReplicaFiles::CopyResumed(const std::string& to) {
  trees::Source source(files_.resume_dir());
  auto entries = source.List();
  if (entries.ok() && !source.unreadable().empty()) entries = source.unreadable().front();
  const bool is_absent = IsMissing(entries) || (entries.ok() && entries->empty());
  if (is_absent && !files_.workspace().empty()) return {};
  const auto read = [&](const pb::FileEntry& file, int index) { return source.Read(file, index); };
  Status copied = entries.ok() ? trees::Write(*entries, to, trees::Purpose::kRestore, read,
                                              context_.MeterFor("copying the checkpoint"))
                               : entries.error();
  if (copied.ok() && !is_absent) return {};
  return Error{
      ErrorCode::kFailed,
      is_absent ? "there is no checkpoint in " + Quoted(files_.resume_dir()) : copied.error().message,
      "check --resume-from"};
}

Result<trees::Entries> ReplicaFiles::ReadSave(const std::string& tree) {
  MUSTER_ASSIGN(const trees::Entries stored, context_.ReadTree(tree));
  trees::Entries entries = saves::AsSeenBy(prepare_.id().position(), stored);
  MUSTER_TRY(saves::ExpandLists([&](const std::string& list) { return context_.ReadTree(list); }, entries));
  // Without a namespace, the job's directories may have had other paths.
  for (auto& [path, entry] : entries) {
    const saves::Area area = entry.leads_to().area();
    if (!entry.has_leads_to() || !entry.target().starts_with('/') ||
        (area == pb::Area::WORKSPACE && prepare_.snapshot().empty()))
      continue;
    const std::string base = area == pb::Area::WORKSPACE
                                 ? context_.plan().seen_workspace()
                                 : DirOf(area, supervisor::SeenFilesDir(context_.plan()));
    if (!IsWithin(entry.target(), base)) entry.set_target(Resolve(base, entry.leads_to().path()));
  }
  return entries;
}

Result<trees::Entries> ReplicaFiles::Restore(const std::string& tree, const std::string& dir,
                                             const std::string& activity) {
  if (tree.empty()) return trees::Entries();
  const Millis start = net::MonotonicNow();
  auto entries = ReadSave(tree);
  if (entries.ok() && tree == files_.workspace() && !trackers_.empty() && trackers_.back().root() == dir) {
    for (const auto& [path, entry] : *entries) {
      if (IsBeingWritten(trackers_.back(), path)) being_written_.push_back(path);
    }
    for (const std::string& path : being_written_) entries->erase(path);
  }
  if (entries.ok() && (tree == files_.inherited() || tree == files_.workspace()))
    MUSTER_TRY(ExpectNoneInData(prepare_, *entries));
  MUSTER_TRY(stock_.Restore(entries, dir, activity));
  restore_time_ += net::MonotonicNow() - start;
  return entries;
}

Status ReplicaFiles::Complete(const pb::ExecEnvironment& exec_env) {
  const bool is_first = !std::exchange(has_completed_, true);
  if (!supervisor::SavesFiles(prepare_) && files_.workspace().empty()) return {};
  if (!watcher_) watcher_.emplace();
  if (is_first) BecomeContainerRoot(exec_env);
  MUSTER_TRY(RestoreWorkspace(exec_env, is_first));
  stock_.Clear();
  return {};
}

Status ReplicaFiles::RestoreWorkspace(const pb::ExecEnvironment& exec_env, bool is_first) {
  saving::Tracker* tracker = TrackWorkspace(exec_env);
  if (tracker == nullptr) {
    if (files_.workspace().empty() || prepare_.id().position() != 0 || prepare_.id().attempt() != 0)
      return {};
    const std::string text =
        "the job that it resumes has changed files in its snapshot, and this one has no snapshot to put them "
        "in";
    if (files_.checkpoint().empty() && files_.resume_dir().empty())
      return Error{ErrorCode::kFailed, text, "submit it with --sync"};
    context_.Note(text);
    return {};
  }
  for (const std::string& path : shown_.not_kept) tracker->Exclude(path);
  for (const std::string& path : shown_.overlaid) tracker->Poll(path);
  if (tracker->seen() == "/") tracker->KeepOnlyNewNames();
  // A container's directory gets no snapshot, and so has yet to get what it inherits.
  if (prepare_.snapshot().empty() && is_first)
    MUSTER_TRY(Restore(files_.inherited(), tracker->root(), "fetching the files of the jobs before it"));
  tracker->TakeBaseline(true, files_.workspace().empty());
  tracker->LearnHashes(base_, false);
  if (!supervisor::MayBeParked(prepare_)) {
    base_.clear();
  } else if (is_first) {
    baseline_.emplace(tracker->root(),
                      [&](const std::string& path) { return tracker->Known(path) != nullptr; });
  }
  if (files_.workspace().empty()) return {};
  MUSTER_ASSIGN(const trees::Entries own,
                Restore(files_.workspace(), tracker->root(), "fetching its saved files"));
  tracker->TakeBaseline(false, true);
  tracker->LearnHashes(own, true);
  AdoptUnsentFiles(prepare_.id().job(), own, *tracker);
  for (const std::string& path : std::exchange(being_written_, {})) tracker->SaveAgain(path);
  return {};
}

void ReplicaFiles::Reopen(const pb::ExecEnvironment& exec_env) {
  watcher_.emplace();
  BecomeContainerRoot(exec_env);
  for (const saves::Area area : {pb::Area::OUTPUT, pb::Area::CHECKPOINT}) {
    if (SavesThroughScheduler(prepare_))
      AddTracker(area, DirOf(area, context_.dir().UserDir()), DirOf(area, context_.plan().seen_user_dir()));
  }
  TrackWorkspace(exec_env);
}

saving::Tracker& ReplicaFiles::AddTracker(saves::Area area, const std::string& root,
                                          const std::string& seen) {
  if (!watcher_) watcher_.emplace();
  saving::Tracker& tracker = trackers_.emplace_back(area, root, seen, *watcher_);
  tracker.SetScratch({files_.scratch().begin(), files_.scratch().end()});
  return tracker;
}

saving::Tracker* ReplicaFiles::TrackWorkspace(const pb::ExecEnvironment& exec_env) {
  if (!supervisor::SavesFiles(prepare_)) return nullptr;
  if (supervisor::WorksInImage(prepare_)) return TrackImageDir(exec_env);
  const std::string& seen = context_.plan().seen_workspace();
  if (prepare_.snapshot().empty() && exec_env.work_dir() != seen) return nullptr;
  saving::Tracker& tracker = AddTracker(pb::Area::WORKSPACE, WorkspaceDir(context_.dir().UserDir()), seen);
  // Brought back, it would overwrite the repository of the directory that the job came from.
  tracker.Exclude(".git");
  for (const std::string& path : DataInWorkspace(prepare_)) tracker.Exclude(path);
  return &tracker;
}

saving::Tracker* ReplicaFiles::TrackImageDir(const pb::ExecEnvironment& exec_env) {
  const std::string seen = Normalize(exec_env.work_dir());
  std::vector<std::string> foreign = {context_.dir().path(), context_.CacheDir(),
                                      context_.plan().seen_user_dir(), files_.dir()};
  for (const pb::Mount& mount : prepare_.container().mounts()) {
    if (!mount.scratch()) foreign.push_back(Normalize(mount.target()));
  }
  if (std::ranges::any_of(foreign, [&](const std::string& dir) { return IsWithin(seen, dir); }))
    return nullptr;
  const auto root = Open(Format("/proc/{}/root", exec_env.container_pid()), O_PATH | O_DIRECTORY);
  auto dir = root.ok() ? OpenFrom(root->get(), seen, O_PATH | O_DIRECTORY, RESOLVE_IN_ROOT) : root.error();
  if (!dir.ok() && !IsMissing(dir))
    context_.Note("what it writes to " + Quoted(seen) + " is not kept: " + dir.error().message);
  if (!dir.ok()) return nullptr;
  image_dir_ = std::move(*dir);
  saving::Tracker& tracker = AddTracker(pb::Area::WORKSPACE, PathOfFd(image_dir_.get()), seen);
  // Where it is the home directory, that has downloads.
  const auto home = exec_env.image_env().find("HOME");
  foreign.push_back((home == exec_env.image_env().end() ? "/root" : home->second) + "/.cache");
  for (const std::string& each : foreign) {
    if (IsWithin(each, seen) && seen != "/") tracker.Exclude(each.substr(seen.size() + 1));
  }
  return &tracker;
}

}  // namespace muster::stage
