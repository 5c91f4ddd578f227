// Builds a job's next save from its last save and its replicas' changes.
#pragma once

#include "scheduler/blobs/merge.h"
#include "scheduler/blobs/tree_cache.h"

namespace muster::blobs {

// The changes of several replicas, one entry per replica.
using Parts = std::vector<pb::FileState::Final>;

class SaveBuilder {
 public:
  SaveBuilder(TreeCache& trees, const pb::Attempt& attempt, pb::FileState& state, int64_t now_micros)
      : trees_(trees), attempt_(attempt), state_(state), now_micros_(now_micros) {}

  // Merges `parts` into the job's last save. `is_whole` means that the program has declared its checkpoint
  // complete, so no earlier save is kept to fall back on.
  Status AddSave(const Parts& parts, bool is_whole);
  // Adds a replica's last changes to the attempt's final files. Log files among them also go into the last
  // save.
  Status AddFinal(const pb::FileState::Final& final);

 private:
  using AreaChanges = saves::PerArea<std::vector<Changes>>;

  Result<AreaChanges> Load(const Parts& parts);
  Status Advance(const AreaChanges& changes, bool is_whole, pb::Save& save);
  Status Lay(const AreaChanges& changes, pb::FileSet& files);
  Status LayLogs(const AreaChanges& changes, pb::FileSet& files);
  Result<bool> AddsCheckpoint(const AreaChanges& changes, const pb::FileSet& files);
  Result<bool> BeginsCheckpoint(const AreaChanges& changes, const pb::Save& save);
  // `files` less the entries that `choose` selects from each area.
  Result<pb::FileSet> Without(pb::FileSet files,
                              const std::function<trees::Entries(saves::Area, const SplitTree&)>& choose);
  Result<pb::FileSet> WithoutBegunDirs(const AreaChanges& changes, const pb::FileSet& files);

  TreeCache& trees_;
  const pb::Attempt& attempt_;
  pb::FileState& state_;
  const int64_t now_micros_;
};

}  // namespace muster::blobs
