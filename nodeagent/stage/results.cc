#include "nodeagent/stage/results.h"

#include <algorithm>

#include "common/format.h"
#include "common/job_dirs.h"
#include "common/text.h"

namespace muster::stage {
namespace {

// Whether `test` holds for the path, for one above it or for "".
bool AnyOnTheWay(const std::string& path, const auto& test) {
  for (size_t end = 0; end != std::string::npos; end = path.find('/', end + 1)) {
    if (test(path.substr(0, end))) return true;
  }
  return test(path);
}

}  // namespace

Results::Results(Workshop& shop, bool is_checkpoint)
    : shop_(shop),
      is_checkpoint_(is_checkpoint),
      what_(is_checkpoint ? "the checkpoint" : "the outputs"),
      dir_((is_checkpoint ? CheckpointDir : OutputDir)(supervisor::FilesDir(shop.dir(), shop.prepare()))) {}

// With this replica's outputs under the names that it gave them.
Result<trees::Entries> Results::ReadInitial() const {
  const pb::JobFiles& files = shop_.prepare().files();
  MUSTER_ASSIGN(const trees::Entries stored,
                shop_.ReadTree(is_checkpoint_ ? files.checkpoint() : files.output()));
  trees::Entries entries = stored;
  for (auto [path, entry] : stored) {
    if (entry.own_path().empty() || entry.position() != shop_.prepare().id().position()) continue;
    entries.erase(path);
    entry.set_path(entry.own_path());
    trees::Apply(entry, entries);
  }
  return entries;
}

Status Results::Restore() {
  auto entries = ReadInitial();
  MUSTER_TRY(
      shop_.Fetch(entries, dir_, is_checkpoint_ ? "fetching the checkpoint" : "fetching earlier outputs"));
  published_ = std::move(*entries);
  return {};
}

Status Results::Recall() {
  auto entries = ReadInitial();
  // It has been replaced, and collected.
  MUSTER_ASSIGN(published_, IsMissing(entries) ? trees::Entries() : std::move(entries));
  return {};
}

bool Results::IsPublished(const pb::FileEntry& entry) const {
  const auto found = published_.find(entry.path());
  if (found == published_.end()) return false;
  const pb::FileEntry& known = found->second;
  return entry.kind() == known.kind() && entry.size() == known.size() &&
         entry.modified_ns() == known.modified_ns() && entry.target() == known.target();
}

trees::Entries Results::Changes(const trees::Entries& present, const Scope& scope) const {
  trees::Entries changes;
  for (const auto& [path, entry] : present) {
    if ((!IsPublished(entry) || scope.paths.contains(path)) &&
        AnyOnTheWay(path, [&](const std::string& step) { return scope.paths.contains(step); })) {
      changes[path] = entry;
    }
  }
  return changes;
}

Results::Rest Results::RestOf(const trees::Entries& present, const trees::Entries& changes) const {
  Rest rest;
  uint64_t bytes = 0;
  for (const auto& [path, entry] : present) {
    if (entry.kind() == pb::FileEntry::DIRECTORY || changes.contains(path) || IsPublished(entry)) continue;
    rest.paths.push_back(path);
    bytes += entry.size();
  }
  rest.is_most = bytes > trees::TotalBytes(present) - bytes;
  return rest;
}

void Results::AddRemovals(const trees::Entries& present, trees::Entries& changes) const {
  const auto is_replaced = [&](const std::string& step) {
    return present.contains(step) && present.at(step).kind() != pb::FileEntry::DIRECTORY;
  };
  for (const auto& [path, entry] : published_) {
    if (present.contains(path) || AnyOnTheWay(path, is_replaced)) continue;
    pb::FileEntry& removal = changes[path];
    removal.set_path(path);
    removal.set_kind(pb::FileEntry::REMOVED);
    removal.set_modified_ns(entry.modified_ns());
    removal.set_target(entry.target());
    // One replica often deletes an old step for all. In a directory that it only fetched, another may be at
    // work.
    removal.set_with_contents(is_checkpoint_ && own_dirs_.contains(path));
  }
}

bool Results::KeepLargest(trees::Entries& changes) const {
  uint64_t largest = 0;
  for (const auto& [path, entry] : changes) largest = std::max(largest, entry.has_kept() ? 0 : entry.size());
  for (auto& [path, entry] : changes) {
    if (entry.size() <= largest / 2) continue;
    entry.mutable_kept()->set_node(shop_.prepare().placement().node());
    entry.mutable_kept()->set_replica(BaseName(shop_.dir().path()));
    entry.mutable_kept()->set_path(BaseName(dir_) + "/" + path);
  }
  return largest > 0;
}

Result<bool> Results::TryPublish(const Scope& scope) {
  if (!Exists(dir_)) return true;
  trees::Source source(dir_);
  MUSTER_ASSIGN(const trees::Entries present, source.List(trees::Source::Filter::kAll));
  trees::Entries changes = Changes(present, scope);
  const size_t listed = changes.size();
  source.Hash(changes, shop_.MeterFor(scope.is_final ? "reading " + what_ : ""));
  const bool readable = source.unreadable().empty();
  if (!readable && is_checkpoint_) return source.unreadable().front();
  if (!readable) shop_.Note("not all outputs are saved: " + source.unreadable().front().message);
  if (readable && changes.size() < listed) {
    return Error{ErrorCode::kConflict, "files vanished while it was being read"};
  }
  // After the hashing, as what is written later does not match its hash.
  for (const std::string& path : scope.torn ? scope.torn() : std::set<std::string>()) changes.erase(path);
  const Rest rest = RestOf(present, changes);
  if (scope.is_final && is_checkpoint_ && !rest.paths.empty()) {
    shop_.Note(
        Format("the checkpoint lacks {} that no rename and no `muster checkpoint` published, such as {}{}",
               Count(rest.paths.size(), "file"), Quoted(rest.paths[0]),
               rest.is_most ? "; `muster show` says where they stay" : ""));
  }
  // An old checkpoint goes only with the coming of a new one, or with the job's success.
  if (readable && !rest.is_most && (!changes.empty() || (scope.is_final && !scope.torn)))
    AddRemovals(present, changes);
  MUSTER_ASSIGN(const bool sent, changes.empty() ? true : Send(source, std::move(changes), scope.is_final));
  return sent && readable && !rest.is_most;
}

Result<bool> Results::Send(trees::Source& source, trees::Entries changes, bool is_final) {
  const trees::Meter meter = shop_.MeterFor(is_final ? "saving " + what_ : "");
  Result<std::string> tree = client::Upload(shop_.client(), source, changes, meter);
  const bool too_large = !tree.ok() && tree.error().code == ErrorCode::kTooLarge;
  if (too_large && is_final) {
    const std::string why = tree.error().message;
    while (!tree.ok() && tree.error().code == ErrorCode::kTooLarge && KeepLargest(changes)) {
      tree = client::Upload(shop_.client(), source, changes, meter);
    }
    if (tree.ok()) {
      shop_.Note(Format("part of {} stays on {}, where `muster pull` finds it: {}", what_,
                        shop_.prepare().placement().node(), why));
    }
  }
  pb::PublishFilesRequest request;
  MUSTER_ASSIGN(*request.mutable_changes(), tree);
  request.set_checkpoint(is_checkpoint_);
  request.set_position(shop_.prepare().id().position());
  MUSTER_TRY(shop_.client().Call<pb::PublishFilesResponse>("PublishFiles", request));
  for (const auto& [path, change] : changes) {
    trees::Apply(change, published_);
    if (change.kind() == pb::FileEntry::REMOVED) own_dirs_.erase(path);
    if (change.kind() != pb::FileEntry::FILE) continue;
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
      own_dirs_.insert(path.substr(0, end));
  }
  return !too_large;
}

Result<bool> Results::Publish(const Scope& scope) {
  constexpr int kTries = 3;
  for (int tries = 1;; ++tries) {
    auto published = TryPublish(scope);
    if (published.ok() || tries == kTries ||
        (published.error().code != ErrorCode::kConflict && !IsMissing(published))) {
      return published;
    }
  }
}

}  // namespace muster::stage
