#include "scheduler/blobs/inherit.h"

#include <set>
#include <span>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "filetree/saves/file_names.h"
#include "filetree/saves/stored_changes.h"

namespace muster::blobs {
namespace {

constexpr size_t kMaxNotedConflicts = 10;
constexpr size_t kMaxNamedJobs = 8;

// Picks an ancestor's newest files, or its fallback.
using Choice = std::function<const pb::FileSet&(const pb::Save&)>;

// One job's directory may lie within the other's. Empty if the path is outside the heir's.
std::string MoveInto(const std::string& dir, const std::string& from_dir, const std::string& path) {
  if (dir == from_dir) return path;
  const std::string whole = Resolve(from_dir, path);
  return IsWithin(whole, dir) && whole != dir ? whole.substr(dir.size() + 1) : "";
}

int64_t WrittenAt(const pb::FileEntry& entry) { return std::max(entry.written_ns(), entry.modified_ns()); }

// Lays jobs' changes over a snapshot.
class Layers {
 public:
  Layers(TreeCache& trees, const trees::Entries& snapshot) : trees_(trees), snapshot_(snapshot) {}

  // `tree` is one of the job's. With `keeps_owners`, each replica will get its own of the files that clash.
  Status Add(const std::string& tree, const Ancestor& job, const std::string& dir, bool keeps_owners,
             trees::Entries& into) {
    const std::string& label = job.label;
    const std::string& from_dir = job.dir;
    MUSTER_ASSIGN(const trees::Entries* entries, trees_.ReadRecorded(tree));
    for (const auto& [old_path, old_entry] : *entries) {
      const std::string path = MoveInto(dir, from_dir, old_path);
      if (path.empty() || (!old_entry.list().empty() && dir != from_dir)) continue;
      pb::FileEntry entry = old_entry;
      entry.set_path(path);
      if (entry.written_ns() == 0 && tree != job.snapshot)
        entry.set_written_ns(std::max(entry.modified_ns(), job.started_ns));
      if (!keeps_owners) entry.clear_own_path();
      if (!Wins(entry, label, into)) continue;
      entry.kind() == pb::FileEntry::REMOVED ? PutRemoval(entry, into) : trees::Apply(entry, into);
      origins_[path] = "job " + label;
    }
    return {};
  }

  // Jobs that ran side by side may each have added to one table, of which only one version can keep its name.
  Status KeepUnseenVersions(std::span<const Ancestor> jobs, const Choice& choose, const std::string& dir,
                            trees::Entries& layered) {
    const auto version_of = [](const std::string& path, const pb::FileEntry& file) {
      return std::pair(path, Join(file.blobs(), ""));
    };
    std::set<std::string> read;
    std::set<std::pair<std::string, std::string>> seen;
    for (const Ancestor& job : jobs) {
      if (!read.insert(choose(job.save).inherited() + job.dir).second) continue;
      MUSTER_ASSIGN(const trees::Entries* entries, trees_.ReadRecorded(choose(job.save).inherited()));
      for (const auto& [path, entry] : *entries) seen.insert(version_of(MoveInto(dir, job.dir, path), entry));
    }
    for (const Ancestor& job : jobs) {
      MUSTER_ASSIGN(const trees::Entries* entries, trees_.ReadRecorded(choose(job.save).workspace()));
      for (const auto& [old_path, entry] : *entries) {
        const std::string path = MoveInto(dir, job.dir, old_path);
        const auto winner = layered.find(path);
        if (entry.kind() != pb::FileEntry::FILE || !entry.list().empty() || winner == layered.end() ||
            winner->second.kind() != pb::FileEntry::FILE || origins_[path] == "job " + job.label ||
            saves::AreAlike(winner->second, entry) || saves::IsCheckpointName(path) ||
            seen.contains(version_of(path, entry))) {
          continue;
        }
        const std::string name = saves::FreeName(path, "job-" + job.label, [&](const std::string& each) {
          return layered.contains(each) && !saves::AreAlike(layered.at(each), entry);
        });
        pb::FileEntry& kept = layered[name] = entry;
        kept.set_path(name);
        kept.clear_own_path();
        conflicts_[path] =
            Format("{} is as {} has it; the versions that it has not seen lie beside it, as {}", Quoted(path),
                   origins_[path], Quoted(name));
      }
    }
    return {};
  }

  [[nodiscard]] std::vector<std::string> Notes() const {
    std::vector<std::string> notes;
    for (const auto& [path, note] : conflicts_ | std::views::take(kMaxNotedConflicts)) notes.push_back(note);
    if (conflicts_.size() > notes.size())
      notes.push_back(
          Format("of {} more, the later written was taken too", conflicts_.size() - notes.size()));
    return notes;
  }

 private:
  bool Wins(const pb::FileEntry& entry, const std::string& label, const trees::Entries& layered) {
    const std::string& path = entry.path();
    const trees::Entries& holder = layered.contains(path) ? layered : snapshot_;
    const auto found = holder.find(path);
    if (found == holder.end()) return true;
    const pb::FileEntry& other = found->second;
    if (saves::AreAlike(other, entry) && &holder == &snapshot_)
      return other.modified_ns() != entry.modified_ns();
    if (other.kind() == pb::FileEntry::DIRECTORY && entry.kind() == pb::FileEntry::REMOVED) return true;
    const bool wins = entry.kind() == pb::FileEntry::DIRECTORY || WrittenAt(entry) >= WrittenAt(other);
    if (saves::AreAlike(other, entry) || entry.kind() == pb::FileEntry::DIRECTORY) return wins;
    const std::string own = "job " + label;
    const std::string others = &holder == &snapshot_ ? "the snapshot" : origins_[path];
    if (own != others && (wins ? entry : other).kind() == pb::FileEntry::REMOVED) {
      conflicts_[path] = Format("{} is gone, since {} deleted it", Quoted(path), wins ? own : others);
    } else if (own != others) {
      conflicts_[path] = Format("{} is as {} has it, which was written later than in {}", Quoted(path),
                                wins ? own : others, wins ? others : own);
    }
    return wins;
  }

  // What lies below a removed directory has removals of its own, or is newer.
  static void PutRemoval(const pb::FileEntry& removal, trees::Entries& into) {
    for (std::string dir = saves::ParentOf(removal.path()); !dir.empty(); dir = saves::ParentOf(dir)) {
      const auto above = into.find(dir);
      if (above != into.end() && above->second.kind() != pb::FileEntry::DIRECTORY &&
          above->second.kind() != pb::FileEntry::REMOVED) {
        return;
      }
    }
    into[removal.path()] = removal;
  }

  TreeCache& trees_;
  const trees::Entries& snapshot_;
  std::map<std::string, std::string> origins_;
  std::map<std::string, std::string> conflicts_;
};

// A tree has no file below a removal.
void DropOverruledRemovals(trees::Entries& entries) {
  for (auto entry = entries.begin(); entry != entries.end();) {
    const auto is_there = [](const auto& below) { return below.second.kind() != pb::FileEntry::REMOVED; };
    const bool is_overruled = entry->second.kind() == pb::FileEntry::REMOVED &&
                              std::ranges::any_of(saves::Below(entries, entry->first), is_there);
    entry = is_overruled ? entries.erase(entry) : std::next(entry);
  }
}

Result<std::vector<std::string>> Gather(TreeCache& trees, const pb::JobSpec& spec, const Heritage& heritage,
                                        const Choice& choose, pb::FileSet& files) {
  MUSTER_ASSIGN(const trees::Entries* snapshot, trees.ReadRecorded(spec.snapshot()));
  Layers layers(trees, *snapshot);
  trees::Entries inherited;
  trees::Entries own;
  for (const Ancestor& each : heritage.predecessors) {
    for (const std::string& tree :
         {each.snapshot, choose(each.save).inherited(), choose(each.save).workspace()})
      MUSTER_TRY(layers.Add(tree, each, spec.dir(), false, inherited));
  }
  MUSTER_TRY(layers.KeepUnseenVersions(heritage.predecessors, choose, spec.dir(), inherited));
  if (const auto& resumed = heritage.resumed) {
    const pb::FileSet& theirs = choose(resumed->save);
    MUSTER_TRY(layers.Add(theirs.inherited(), *resumed, resumed->dir, false, inherited));
    MUSTER_TRY(layers.Add(theirs.workspace(), *resumed, resumed->dir, true, own));
    files.set_checkpoint(theirs.checkpoint());
  }
  // Where a predecessor has gone on from the job that is resumed.
  std::erase_if(own, [&](const auto& entry) {
    return inherited.contains(entry.first) && WrittenAt(inherited.at(entry.first)) > WrittenAt(entry.second);
  });
  DropOverruledRemovals(inherited);
  DropOverruledRemovals(own);
  MUSTER_ASSIGN(*files.mutable_inherited(), trees.Write(std::move(inherited)));
  MUSTER_ASSIGN(*files.mutable_workspace(), trees.Write(std::move(own)));
  MUSTER_TRY(trees.Describe(files));
  return layers.Notes();
}

}  // namespace

Status Inherit(TreeCache& trees, const pb::JobSpec& spec, const Heritage& heritage, pb::FileState& state) {
  pb::Save& save = *state.mutable_saved();
  const auto is_doubtful = [](const pb::Save& each) { return each.unproven() && each.has_fallback(); };
  const auto newest = [](const pb::Save& each) -> const pb::FileSet& { return each.files(); };
  const auto safest = [&](const pb::Save& each) -> const pb::FileSet& {
    return is_doubtful(each) ? each.fallback() : each.files();
  };
  MUSTER_ASSIGN(const std::vector<std::string> conflicts,
                Gather(trees, spec, heritage, newest, *save.mutable_files()));
  std::vector<std::string> labels;
  bool any_doubt = heritage.resumed && is_doubtful(heritage.resumed->save);
  for (const Ancestor& each : heritage.predecessors) {
    any_doubt |= is_doubtful(each.save);
    if (!each.save.files().workspace().empty() || !each.save.files().inherited().empty())
      labels.push_back(each.label);
  }
  save.set_unproven(any_doubt);
  save.clear_fallback();
  if (any_doubt) MUSTER_TRY(Gather(trees, spec, heritage, safest, *save.mutable_fallback() = save.files()));
  if (!labels.empty()) {
    state.add_notes("it starts with the changes of " +
                    (labels.size() > kMaxNamedJobs
                         ? Count(labels.size(), "job")
                         : Format("job{} {}", labels.size() > 1 ? "s" : "", Join(labels, ", "))));
  }
  const auto unfinished = std::ranges::find_if(heritage.predecessors, &Ancestor::is_unfinished);
  const Ancestor* cut_short = unfinished != heritage.predecessors.end() ? &*unfinished : nullptr;
  if (heritage.resumed && heritage.resumed->is_unfinished) cut_short = &*heritage.resumed;
  if (cut_short != nullptr) {
    state.add_notes(
        Format("it starts without the files that job {} was writing at its end; `muster pull {} "
               "--unfinished` has them",
               cut_short->label, cut_short->label));
  }
  for (const std::string& conflict : conflicts) state.add_notes(conflict);
  return {};
}

}  // namespace muster::blobs
