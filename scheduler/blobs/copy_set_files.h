// The files in which the scheduler remembers which nodes keep which blobs. `dir` is the directory of blobs.
#pragma once

#include <numeric>
#include <vector>

#include "common/base/result.h"
#include "proto/peers.pb.h"
#include "scheduler/mirror/mirror.h"

namespace muster::blobs {

inline uint64_t BytesOf(const pb::CopySet& set) {
  return std::reduce(set.sizes().begin(), set.sizes().end(), uint64_t{0});
}

Status WriteCopySet(const std::string& dir, const pb::CopySet& set, Mirror& mirror);
void DeleteCopySet(const std::string& dir, uint64_t id, Mirror& mirror);
// Of a file that is damaged, the set has only its id.
std::vector<pb::CopySet> ReadCopySets(const std::string& dir);

}  // namespace muster::blobs
