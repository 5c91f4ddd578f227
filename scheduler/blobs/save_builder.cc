#include "scheduler/blobs/save_builder.h"

#include <algorithm>

#include "common/base/timestamps.h"
#include "common/os/files.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/stored_changes.h"

namespace muster::blobs {
namespace {

using saves::kAreas;

// Whether a restart may load it.
bool IsState(const pb::FileEntry& entry) {
  return (entry.kind() == pb::FileEntry::FILE || entry.kind() == pb::FileEntry::LINK) && !entry.is_log() &&
         entry.list().empty() && !saves::IsAncillaryName(entry.path());
}

bool IsNewIn(const SplitTree& tree, const pb::FileEntry& entry) {
  const pb::FileEntry* found = tree.Find(entry.path());
  return found == nullptr || !saves::AreAlike(*found, entry);
}

trees::Entries KeptOnNodes(saves::Area /*area*/, const SplitTree& tree) {
  trees::Entries kept;
  for (const auto& part : tree.parts()) {
    if (part->nodes.empty() && part->lists.empty()) continue;
    std::ranges::copy_if(part->entries, std::inserter(kept, kept.end()), [](const auto& each) {
      return each.second.has_kept() || !each.second.list().empty();
    });
  }
  return kept;
}

bool IsNumberedDir(const pb::FileEntry& entry) {
  return entry.kind() == pb::FileEntry::DIRECTORY && saves::HasDigit(BaseName(entry.path()));
}

// The same for a file in each of a series of checkpoint directories.
std::string PlaceInSeries(const pb::FileEntry& entry) {
  const std::string& path = entry.own_path().empty() ? entry.path() : entry.own_path();
  return IsNumberedDir(entry) ? saves::WithoutNumbers(path)
                              : saves::WithoutNumbers(saves::ParentOf(path)) + "/" + BaseName(path);
}

// What the newest checkpoint has so far, and what earlier ones had.
class Series {
 public:
  Series(const SplitTree& now, const SplitTree& before) : before_(before) {
    std::set<std::string_view> shared;
    for (const auto& part : before.parts()) shared.insert(part->name);
    for (const auto& part : now.parts()) {
      if (shared.contains(part->name)) continue;
      for (const auto& [path, entry] : part->entries) {
        if ((!IsState(entry) && !IsNumberedDir(entry)) || !IsNewIn(before, entry)) continue;
        newest_places_.insert(PlaceInSeries(entry));
        newest_patterns_.insert(saves::WithoutNumbers(path));
      }
    }
  }

  // A checkpoint writes each of its files once. "shard-2" beside "shard-1" looks like the next in a series,
  // unless an earlier checkpoint had both.
  bool Repeats(const pb::FileEntry& change) {
    const std::string place = PlaceInSeries(change);
    if (newest_places_.contains(place)) return true;
    if (!newest_patterns_.contains(saves::WithoutNumbers(change.path()))) return false;
    if (earlier_places_.empty()) {
      for (const auto& part : before_.parts()) {
        for (const auto& [path, entry] : part->entries) earlier_places_.insert(PlaceInSeries(entry));
      }
    }
    return !earlier_places_.contains(place);
  }

 private:
  const SplitTree& before_;
  std::set<std::string> newest_places_;
  std::set<std::string> newest_patterns_;
  // Filled when it is first needed.
  std::set<std::string> earlier_places_;
};

}  // namespace

Status SaveBuilder::AddSave(const Parts& parts, bool is_whole) {
  MUSTER_ASSIGN(const AreaChanges changes, Load(parts));
  MUSTER_TRY(Advance(changes, is_whole, *state_.mutable_saved()));
  state_.clear_ending();
  if (state_.finals().empty()) return {};
  MUSTER_ASSIGN(const AreaChanges finals, Load({state_.finals().begin(), state_.finals().end()}));
  return Advance(finals, false, *state_.mutable_ending() = state_.saved());
}

Status SaveBuilder::AddFinal(const pb::FileState::Final& final) {
  const auto earlier =
      std::ranges::find(*state_.mutable_finals(), final.position(), &pb::FileState::Final::position);
  *(earlier == state_.mutable_finals()->end() ? state_.add_finals() : &*earlier) = final;
  MUSTER_ASSIGN(const AreaChanges changes, Load({final}));
  pb::Save& saved = *state_.mutable_saved();
  if (!state_.has_ending()) *state_.mutable_ending() = saved;
  MUSTER_TRY(Advance(changes, false, *state_.mutable_ending()));
  if (saved.has_fallback()) MUSTER_TRY(LayLogs(changes, *saved.mutable_fallback()));
  return LayLogs(changes, *saved.mutable_files());
}

Result<SaveBuilder::AreaChanges> SaveBuilder::Load(const Parts& parts) {
  AreaChanges changes;
  for (const pb::FileState::Final& part : parts) {
    for (const saves::Area area : kAreas) {
      MUSTER_ASSIGN(const trees::Entries* entries, trees_.Read(saves::TreeOf(part.changes(), area)));
      if (!entries->empty()) changes[area].push_back({part.position(), *entries});
    }
  }
  return changes;
}

Status SaveBuilder::Advance(const AreaChanges& changes, bool is_whole, pb::Save& save) {
  MUSTER_ASSIGN(const bool progresses, AddsCheckpoint(changes, save.files()));
  // Until the attempt has moved on, it may yet fail on the files that it started from.
  const bool is_on_trial = !state_.progressed() && save.has_fallback();
  // The last changes of an attempt's replicas come one by one, but are of one moment.
  const bool has_begun = ToMicros(save.checkpointed_at()) != ToMicros(state_.saved().checkpointed_at());
  MUSTER_ASSIGN(const bool begins,
                is_on_trial || !save.has_fallback() ? progresses : BeginsCheckpoint(changes, save));
  if (is_whole) {
    save.clear_fallback();
  } else if (begins && !has_begun) {
    MUSTER_ASSIGN(*save.mutable_fallback(), WithoutBegunDirs(changes, save.files()));
  }
  if (save.has_fallback()) MUSTER_TRY(LayLogs(changes, *save.mutable_fallback()));
  if (save.files().nodes().empty()) *save.mutable_stored() = save.files();
  MUSTER_TRY(Lay(changes, *save.mutable_files()));
  const auto stays_on_node = [](const Changes& each) {
    return std::ranges::any_of(
        each.entries, [](const auto& entry) { return entry.second.has_kept() && IsState(entry.second); });
  };
  if (save.files().nodes().empty()) {
    save.clear_stored();
  } else if (progresses && std::ranges::none_of(changes | std::views::join, stays_on_node)) {
    MUSTER_ASSIGN(*save.mutable_stored(), Without(save.files(), KeptOnNodes));
  }
  *save.mutable_time() = ToTimestamp(now_micros_);
  if (is_whole || progresses || begins) save.set_unproven(!is_whole);
  if (is_whole || progresses) *save.mutable_checkpointed_at() = save.time();
  if (!progresses) return {};
  state_.set_progressed(true);
  state_.clear_going_back();
  return {};
}

Status SaveBuilder::Lay(const AreaChanges& changes, pb::FileSet& files) {
  if (std::ranges::all_of(changes, &std::vector<Changes>::empty)) return {};
  for (const saves::Area area : kAreas) {
    if (changes[area].empty()) continue;
    MUSTER_ASSIGN(const SplitTree* base, trees_.OpenRecorded(saves::TreeOf(files, area)));
    SplitTree merged = *base;
    // A base that could not be read must give way even so.
    if (!Merge(changes[area], attempt_, area, merged) && !base->parts().empty()) continue;
    MUSTER_ASSIGN(const std::string tree, trees_.Write(std::move(merged)));
    saves::SetTree(files, area, tree);
  }
  return trees_.Describe(files);
}

// A log inside a checkpoint's directory must not bring that directory into a save that lacks the checkpoint.
Status SaveBuilder::LayLogs(const AreaChanges& changes, pb::FileSet& files) {
  AreaChanges logs;
  for (const saves::Area area : kAreas) {
    MUSTER_ASSIGN(const SplitTree* base, trees_.OpenRecorded(saves::TreeOf(files, area)));
    for (const Changes& each : changes[area]) {
      Changes own{each.position, {}};
      for (const auto& [path, entry] : each.entries) {
        const std::string dir = saves::ParentOf(path);
        const bool is_in_new_checkpoint = entry.is_log() && saves::HasDigit(BaseName(dir)) &&
                                          saves::IsCheckpointName(dir) && base->Find(dir) == nullptr;
        if (entry.is_log() && !is_in_new_checkpoint) own.entries[path] = entry;
      }
      if (!own.entries.empty()) logs[area].push_back(std::move(own));
    }
  }
  return Lay(logs, files);
}

Result<bool> SaveBuilder::AddsCheckpoint(const AreaChanges& changes, const pb::FileSet& files) {
  for (const saves::Area area : kAreas) {
    MUSTER_ASSIGN(const SplitTree* base, trees_.OpenRecorded(saves::TreeOf(files, area)));
    for (const Changes& each : changes[area]) {
      for (const auto& [path, entry] : each.entries) {
        // A program may pause between making a checkpoint's directory and writing the first weights into it.
        const bool is_its_dir = entry.kind() == pb::FileEntry::DIRECTORY && saves::IsCheckpointDirName(path);
        if ((IsState(entry) || is_its_dir) && !entry.same_content() && IsNewIn(*base, entry)) return true;
      }
    }
  }
  return false;
}

// A program may pause in the middle of a checkpoint, so that several saves have parts of it.
Result<bool> SaveBuilder::BeginsCheckpoint(const AreaChanges& changes, const pb::Save& save) {
  for (const saves::Area area : kAreas) {
    if (changes[area].empty()) continue;
    MUSTER_ASSIGN(const SplitTree* now, trees_.OpenRecorded(saves::TreeOf(save.files(), area)));
    MUSTER_ASSIGN(const SplitTree* before, trees_.OpenRecorded(saves::TreeOf(save.fallback(), area)));
    Series series(*now, *before);
    for (const Changes& each : changes[area]) {
      for (const auto& [path, entry] : each.entries) {
        if ((IsState(entry) || IsNumberedDir(entry)) && !entry.same_content() && IsNewIn(*now, entry) &&
            series.Repeats(entry)) {
          return true;
        }
      }
    }
  }
  return false;
}

Result<pb::FileSet> SaveBuilder::Without(
    pb::FileSet files, const std::function<trees::Entries(saves::Area, const SplitTree&)>& choose) {
  for (const saves::Area area : kAreas) {
    MUSTER_ASSIGN(const SplitTree* base, trees_.OpenRecorded(saves::TreeOf(files, area)));
    SplitTree rest = *base;
    if (!rest.Replace(choose(area, *base), {})) continue;
    MUSTER_ASSIGN(const std::string tree, trees_.Write(std::move(rest)));
    saves::SetTree(files, area, tree);
  }
  MUSTER_TRY(trees_.Describe(files));
  return files;
}

// An earlier save may have the directory of the checkpoint that begins, still without any state in it.
Result<pb::FileSet> SaveBuilder::WithoutBegunDirs(const AreaChanges& changes, const pb::FileSet& files) {
  return Without(files, [&](saves::Area area, const SplitTree& base) {
    std::set<std::string> dirs;
    for (const Changes& each : changes[area]) {
      for (const auto& [path, entry] : each.entries) {
        if (IsState(entry) && saves::HasDigit(BaseName(saves::ParentOf(path))))
          dirs.insert(saves::ParentOf(path));
      }
    }
    trees::Entries begun;
    for (const std::string& dir : dirs) {
      trees::Entries below;
      base.Select(dir + "/", below);
      if (std::ranges::any_of(below,
                              [](const auto& each) { return IsState(each.second) || each.second.is_log(); }))
        continue;
      begun.merge(below);
      if (const pb::FileEntry* own = base.Find(dir)) begun[dir] = *own;
    }
    return begun;
  });
}

}  // namespace muster::blobs
