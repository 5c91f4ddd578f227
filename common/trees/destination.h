// Writing a tree into a directory.
#pragma once

#include "common/trees/tree.h"

namespace muster::trees {

// The content of a file's blob. It is asked for each in the order of the entries.
using Fetch = std::function<Result<std::string>(const pb::FileEntry&, int)>;

// Makes `dir` if need be, and follows no link below it. Each file appears whole, in place of any of its name.
Status Write(const Entries& entries, const std::string& dir, const Fetch& fetch, const Meter& meter);
// Returns what it has copied.
Result<Entries> Copy(const std::string& from, const std::string& to, const Meter& meter);

}  // namespace muster::trees
