// How ReplicaFiles takes an attempt's changes back, so that the next one starts as it would on a new node.
#include "common/base/text.h"
#include "nodeagent/stage/replica_files.h"

namespace muster::stage {
namespace {

bool IsAsWritten(const pb::TrackedFile& file, const pb::FileEntry& entry) {
  return entry.kind() == pb::FileEntry::FILE && S_ISREG(file.mode()) && file.size() == entry.size() &&
         file.modified_ns() == entry.modified_ns();
}

}  // namespace

Status ReplicaFiles::WatchSetup(const std::function<Status()>& setup) {
  std::vector<Baseline> before;
  before.reserve(trackers_.size());
  for (const saving::Tracker& tracker : trackers_) before.emplace_back(tracker.root());
  MUSTER_TRY(setup());
  for (const Baseline& baseline : before) {
    if (const auto changes = baseline.Compare();
        !changes.ok() || !changes->added.empty() || !changes->altered.empty())
      obstacle_ = "its setup writes to the checkpoint or output directory";
  }
  return {};
}

Status ReplicaFiles::Revert() {
  if (!obstacle_.empty()) return Error{ErrorCode::kConflict, obstacle_};
  const std::string inherited = files_.inherited();
  MUSTER_TRY(LearnOfSaves());
  if (files_.inherited() != inherited) return Error{ErrorCode::kConflict, "it inherits other files now"};
  for (saving::Tracker& tracker : trackers_) {
    if (tracker.area() == pb::Area::WORKSPACE) {
      MUSTER_TRY(RevertWorkspace(tracker));
      continue;
    }
    for (const std::string& name : NamesIn(tracker.root())) MUSTER_TRY(stock_.TakeOver(tracker, name));
  }
  trackers_.clear();
  watcher_.reset();
  has_copied_checkpoint_ = false;
  restore_time_ = {};
  return supervisor::MakeFileDirs(context_.dir(), prepare_);
}

bool ReplicaFiles::IsBeingWritten(const saving::Tracker& tracker, const std::string& path) const {
  if (prepare_.setup().empty()) return false;
  const std::optional<struct stat> status = tracker.Stat(path);
  return status && S_ISREG(status->st_mode) && tracker.IsOpen(path);
}

Status ReplicaFiles::RevertWorkspace(saving::Tracker& tracker) {
  if (!baseline_) return Error{ErrorCode::kConflict, "its workspace was not recorded"};
  MUSTER_ASSIGN(const Baseline::Changes changes, baseline_->Compare());
  for (const std::string& path : changes.added) {
    if (!IsBeingWritten(tracker, path)) MUSTER_TRY(stock_.TakeOver(tracker, path));
  }
  trees::Entries again;
  std::optional<trees::Entries> saved;
  for (const std::string& path : changes.altered) {
    const pb::TrackedFile& before = baseline_->Before(path);
    if (IsBeingWritten(tracker, path)) continue;
    if (S_ISDIR(before.mode())) {
      MUSTER_TRY(MakeDirs(tracker.PathOf(path)));
      chmod(tracker.PathOf(path).c_str(), before.mode() & 07777);
    } else if (base_.contains(path) && IsAsWritten(before, base_.at(path))) {
      MUSTER_TRY(stock_.TakeOver(tracker, path));
      again[path] = base_.at(path);
    } else {
      // The setup or the image has brought it. That does no harm if the save replaces it.
      if (!saved) {
        MUSTER_ASSIGN(saved, ReadSave(files_.workspace()));
      }
      if (!tracker.Stat(path) || !saved->contains(path))
        return Error{ErrorCode::kConflict, "the last attempt has changed " + Quoted(path)};
    }
  }
  MUSTER_TRY(context_.Fetch(again, tracker.root(), trees::Purpose::kWorkingCopy, "fetching the snapshot",
                            context_.CacheDir() + "/code"));
  for (const auto& [path, entry] : again) baseline_->Accept(path);
  return {};
}

void ReplicaFiles::Follow(const pb::JobFiles& files) {
  std::vector<trees::Entries> trees;
  for (const std::string& tree : {files.workspace(), files.checkpoint(), files.output()}) {
    auto entries = ReadSave(tree);
    // A later save has replaced it.
    if (!entries.ok()) return;
    trees.push_back(std::move(*entries));
  }
  (void)stock_.Follow(trees);
}

}  // namespace muster::stage
