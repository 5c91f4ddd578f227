// Reads and writes a job's FileState. Use StateOf and SetState, because a JobRecord keeps the names of the
// saved checkpoint and output trees in fields of its own, outside the FileState.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "proto/store.pb.h"

namespace muster::saves {

inline pb::FileState StateOf(const pb::JobRecord& job) {
  pb::FileState state = job.files();
  state.mutable_saved()->mutable_files()->set_checkpoint(job.checkpoint_tree());
  state.mutable_saved()->mutable_files()->set_output(job.output_tree());
  return state;
}

// Stores `state` in `job`, and increments the state's version.
inline void SetState(pb::JobRecord& job, pb::FileState state) {
  pb::FileSet& files = *state.mutable_saved()->mutable_files();
  job.set_checkpoint_tree(std::exchange(*files.mutable_checkpoint(), {}));
  job.set_output_tree(std::exchange(*files.mutable_output(), {}));
  state.set_version(job.files().version() + 1);
  *job.mutable_files() = std::move(state);
}

// Whether the job's newest files are set aside: either they were cut short, or the job went back to an
// earlier save and ended without making a new one.
inline bool EndedUnfinished(const pb::JobRecord& job) {
  return job.files().has_aside() && (job.files().going_back() == pb::FileState::TRYING
                                         ? job.has_ended_at()
                                         : job.files().aside_attempt() == job.attempt().number());
}

// The names of all trees that `state` refers to, and that the store must therefore keep.
inline std::set<std::string> TreesOf(const pb::FileState& state) {
  std::set<std::string> trees;
  const auto add = [&](const pb::FileSet& files) {
    trees.insert({files.workspace(), files.checkpoint(), files.output(), files.inherited()});
  };
  for (const pb::Save* save : {&state.saved(), &state.ending(), &state.resumed()}) {
    add(save->files());
    add(save->fallback());
    add(save->stored());
  }
  add(state.aside());
  add(state.drained());
  for (const pb::FileState::Final& final : state.finals()) add(final.changes());
  trees.erase("");
  return trees;
}

inline bool HaveSameTrees(const pb::FileSet& a, const pb::FileSet& b) {
  return a.workspace() == b.workspace() && a.checkpoint() == b.checkpoint() && a.output() == b.output() &&
         a.inherited() == b.inherited();
}

}  // namespace muster::saves
