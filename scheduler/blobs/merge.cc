#include "scheduler/blobs/merge.h"

#include <algorithm>

namespace muster::blobs {

void MergeOutputs(const trees::Entries& changes, const pb::Attempt& attempt, uint32_t position,
                  trees::Entries& outputs) {
  for (auto [path, change] : changes) {
    change.set_attempt(attempt.number());
    change.set_position(position);
    const auto found = outputs.find(path);
    const bool has_rival = found != outputs.end() && found->second.kind() == pb::FileEntry::FILE &&
                           found->second.attempt() == attempt.number() &&
                           found->second.position() != position;
    if (has_rival && change.kind() == pb::FileEntry::REMOVED) continue;
    if (has_rival && change.kind() == pb::FileEntry::FILE) {
      pb::FileEntry other = found->second;
      if (other.position() < position) std::swap(other, change);
      if (!std::ranges::equal(other.blobs(), change.blobs())) {
        other.set_path(path + "." + attempt.replicas(static_cast<int>(other.position())).name());
        trees::Apply(other, outputs);
      }
    }
    trees::Apply(change, outputs);
  }
}

}  // namespace muster::blobs
