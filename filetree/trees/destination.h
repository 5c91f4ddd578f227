// Writing a tree into a directory.
#pragma once

#include "filetree/trees/tree.h"

namespace muster::trees {

// The content of a file's blob. It is asked for each in the order of the entries, except those of
// NameOfZeros.
using Fetch = std::function<Result<std::string>(const pb::FileEntry&, int)>;

enum class Purpose {
  // For a user. Modes are exact, and nothing gives way but a file or link of the same name.
  kDeliver,
  // For a job that goes on. Modes are exact, removals are carried out, and whatever is in the way is deleted.
  kRestore,
  // A copy that its owner may write to, whatever the modes of the original.
  kWorkingCopy,
};

// Makes `dir` if need be, and follows no link below it. Each file appears whole, with holes where it has only
// zeros. An entry that cannot be written does not keep back the others, but a fetch that fails does.
Status Write(const Entries& entries, const std::string& dir, Purpose purpose, const Fetch& fetch,
             const Meter& meter);

}  // namespace muster::trees
