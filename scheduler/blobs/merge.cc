#include "scheduler/blobs/merge.h"

#include <algorithm>

namespace muster::blobs {
namespace {

using Kind = pb::FileEntry;

// Backwards, so that a directory's turn comes after that of its files.
void ApplyRemovals(const trees::Entries& changes, trees::Entries& entries) {
  for (auto change = changes.rbegin(); change != changes.rend(); ++change) {
    const auto& [path, removal] = *change;
    const auto found = entries.find(path);
    if (removal.kind() != Kind::REMOVED || found == entries.end() ||
        found->second.modified_ns() != removal.modified_ns() || found->second.target() != removal.target()) {
      continue;
    }
    const auto below = entries.lower_bound(path + "/");
    const bool is_empty = below == entries.end() || !below->first.starts_with(path + "/");
    if (is_empty || removal.with_contents()) trees::Apply(removal, entries);
  }
}

// To the places where the replica's files have gone before.
trees::Entries Redirected(trees::Entries changes, uint32_t position, const trees::Entries& outputs) {
  for (const auto& [path, output] : outputs) {
    const auto found = changes.find(output.own_path());
    if (found == changes.end() || output.position() != position || found->second.kind() == Kind::DIRECTORY)
      continue;
    pb::FileEntry change = changes.extract(found).mapped();
    change.set_path(path);
    change.set_own_path(output.own_path());
    changes[path] = change;
  }
  return changes;
}

bool AreAlike(const pb::FileEntry& a, const pb::FileEntry& b) {
  return a.kind() == b.kind() && a.target() == b.target() && std::ranges::equal(a.blobs(), b.blobs());
}

bool Precedes(const pb::FileEntry& a, const pb::FileEntry& b) {
  return std::pair(a.kind() != Kind::DIRECTORY, a.position()) <
         std::pair(b.kind() != Kind::DIRECTORY, b.position());
}

}  // namespace

void MergeCheckpoint(const trees::Entries& changes, trees::Entries& checkpoint) {
  ApplyRemovals(changes, checkpoint);
  for (const auto& [path, change] : changes) {
    if (change.kind() != Kind::REMOVED) trees::Apply(change, checkpoint);
  }
}

void MergeOutputs(const trees::Entries& changes, const pb::Attempt& attempt, uint32_t position,
                  trees::Entries& outputs) {
  const trees::Entries redirected = Redirected(changes, position, outputs);
  ApplyRemovals(redirected, outputs);
  for (auto [path, change] : redirected) {
    if (change.kind() == Kind::REMOVED) continue;
    change.set_attempt(attempt.number());
    change.set_position(position);
    const auto found = outputs.find(path);
    if (found != outputs.end() && found->second.attempt() == attempt.number() &&
        found->second.position() != position) {
      pb::FileEntry other = found->second;
      if (Precedes(other, change)) std::swap(other, change);
      if (!AreAlike(other, change)) {
        other.set_own_path(path);
        other.set_path(path + "." + attempt.replicas(static_cast<int>(other.position())).name());
        trees::Apply(other, outputs);
      }
    }
    trees::Apply(change, outputs);
  }
}

}  // namespace muster::blobs
