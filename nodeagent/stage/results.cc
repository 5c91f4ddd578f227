#include "nodeagent/stage/results.h"

#include <algorithm>

#include "common/format.h"
#include "common/job_dirs.h"

namespace muster::stage {
namespace {

bool IsUnchanged(const pb::FileEntry& a, const pb::FileEntry& b) {
  return a.kind() == b.kind() && a.size() == b.size() && a.modified_ns() == b.modified_ns() &&
         a.target() == b.target();
}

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
      dir_((is_checkpoint ? CheckpointDir : OutputDir)(supervisor::FilesDir(shop.dir(), shop.prepare()))) {}

const std::string& Results::InitialTree() const {
  return is_checkpoint_ ? shop_.prepare().files().checkpoint() : shop_.prepare().files().output();
}

Status Results::Restore() {
  MUSTER_ASSIGN(published_,
                shop_.Fetch(InitialTree(), dir_,
                            is_checkpoint_ ? "fetching the checkpoint" : "fetching earlier outputs"));
  return {};
}

Status Results::Recall() {
  auto entries = client::ReadTree(shop_.client(), std::to_string(shop_.prepare().id().job()), InitialTree());
  // It has been replaced, and collected.
  MUSTER_ASSIGN(published_, IsMissing(entries) ? trees::Entries() : std::move(entries));
  return {};
}

trees::Entries Results::Changes(const trees::Entries& present, const Scope& scope, bool with_removals) const {
  trees::Entries changes;
  for (const auto& [path, entry] : present) {
    const auto known = published_.find(path);
    const bool is_new =
        known == published_.end() || !IsUnchanged(entry, known->second) || scope.paths.contains(path);
    if (is_new && AnyOnTheWay(path, [&](const std::string& step) { return scope.paths.contains(step); })) {
      changes[path] = entry;
    }
  }
  // An old checkpoint goes only together with the coming of a new one.
  if (changes.empty() || !with_removals) return changes;
  const auto is_replaced = [&](const std::string& step) {
    return changes.contains(step) && changes.at(step).kind() != pb::FileEntry::DIRECTORY;
  };
  for (const auto& [path, entry] : published_) {
    if (present.contains(path) || AnyOnTheWay(path, is_replaced)) continue;
    changes[path].set_path(path);
    changes[path].set_kind(pb::FileEntry::REMOVED);
  }
  return changes;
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
  if (scope.paths.empty() || !Exists(dir_)) return true;
  const std::string what = is_checkpoint_ ? "the checkpoint" : "the outputs";
  trees::Source source(dir_);
  MUSTER_ASSIGN(const trees::Entries present, source.List(trees::Source::Filter::kAll));
  trees::Entries changes = Changes(present, scope, source.unreadable().empty());
  const size_t listed = changes.size();
  source.Hash(changes, shop_.MeterFor(scope.is_final ? "reading " + what : ""));
  bool whole = source.unreadable().empty();
  if (!whole && is_checkpoint_) return source.unreadable().front();
  if (!whole) shop_.Note("not all outputs are saved: " + source.unreadable().front().message);
  if (whole && changes.size() < listed) {
    return Error{ErrorCode::kConflict, "files vanished while it was being read"};
  }
  if (changes.empty()) return whole;
  const trees::Meter meter = shop_.MeterFor(scope.is_final ? "saving " + what : "");
  Result<std::string> tree = client::Upload(shop_.client(), source, changes, meter);
  if (!tree.ok() && tree.error().code == ErrorCode::kTooLarge && scope.is_final) {
    const std::string why = tree.error().message;
    while (!tree.ok() && tree.error().code == ErrorCode::kTooLarge && KeepLargest(changes)) {
      tree = client::Upload(shop_.client(), source, changes, meter);
    }
    if (tree.ok()) {
      shop_.Note(Format("some of {} stays on {}, where `muster pull` finds it: {}", what,
                        shop_.prepare().placement().node(), why));
    }
    whole = false;
  }
  pb::PublishFilesRequest request;
  MUSTER_ASSIGN(*request.mutable_changes(), tree);
  request.set_checkpoint(is_checkpoint_);
  request.set_position(shop_.prepare().id().position());
  MUSTER_TRY(shop_.client().Call<pb::PublishFilesResponse>("PublishFiles", request));
  for (const auto& [path, change] : changes) trees::Apply(change, published_);
  return whole;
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
