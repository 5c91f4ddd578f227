// Which trees of the blob store the records keep alive.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "proto/store.pb.h"

namespace muster::store {

// Blobs belong to a user, or to a project.
inline std::string OwnerForProject(const std::string& project) { return "@" + project; }
inline std::string OwnerOf(const pb::DataSet& set) {
  return set.project().empty() ? set.user() : OwnerForProject(set.project());
}
// Jobs keep such a source's trees alive only until they end, so that `muster data rm` frees them.
inline bool IsStoredSet(const pb::DataSource& data) { return data.source().starts_with("data:"); }

struct Reference {
  std::string owner;
  // The id of a job or an experiment, or a DataSet.referrer.
  uint64_t referrer;
  // They replace its earlier ones. Empty once it has been removed.
  std::set<std::string> trees = {};
};

std::set<std::string> TreesKeptBy(const pb::JobSpec& spec);
// Nullopt for a record that says nothing of trees.
std::optional<Reference> ReferenceOf(const pb::Record& record);

}  // namespace muster::store
