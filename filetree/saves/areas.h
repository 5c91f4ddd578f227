// Helpers for a job's three areas: its workspace, its checkpoint directory and its output directory.
#pragma once

#include <array>
#include <string>

#include "proto/files.pb.h"
#include "proto/saves.pb.h"

namespace muster::saves {

using Area = pb::Area::Value;

// Each area's enum value is also its index in this array and in a PerArea.
inline constexpr std::array kAreas = {pb::Area::WORKSPACE, pb::Area::CHECKPOINT, pb::Area::OUTPUT};

template <typename T>
using PerArea = std::array<T, kAreas.size()>;

// The name of the tree that holds the files of `area`. Empty for an area without files.
inline const std::string& TreeOf(const pb::FileSet& files, Area area) {
  if (area == pb::Area::WORKSPACE) return files.workspace();
  return area == pb::Area::CHECKPOINT ? files.checkpoint() : files.output();
}

inline void SetTree(pb::FileSet& files, Area area, const std::string& tree) {
  if (area == pb::Area::WORKSPACE) return files.set_workspace(tree);
  area == pb::Area::CHECKPOINT ? files.set_checkpoint(tree) : files.set_output(tree);
}

}  // namespace muster::saves
