// A data set is a directory that may be too large for one tree, so it is stored as several.
#pragma once

#include <optional>
#include <vector>

#include "filetree/trees/tree.h"

namespace muster::trees {

inline constexpr size_t kMaxDataEntries = 5'000'000;

// Lists and hashes the directory or file at `path`; python/muster/_data.py does the same. A link that leads
// out of the directory is followed, as the nodes will not have its target, and one that leads nowhere is an
// error. So is a total of over `most_bytes`, with kTooLarge. `known` has the result of an earlier call, whose
// unchanged files are not read again.
Result<Entries> ReadDataSet(const std::string& path, const Entries& known, uint64_t most_bytes,
                            const Meter& meter);
// Reads a blob of a file that ReadDataSet has listed.
Result<std::string> ReadDataBlob(const std::string& path, const pb::FileEntry& file, int index);

// For lists that this machine keeps for itself. They have no limit, and their paths are not checked.
std::string Serialize(const Entries& entries);
std::optional<Entries> ParseUnchecked(std::string_view bytes);

// Cuts `entries` into groups that each fit in a tree, and drops what only ReadDataSet needs.
std::vector<Entries> CutIntoTrees(Entries entries);

}  // namespace muster::trees
