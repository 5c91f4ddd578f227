// Writing a tree into a directory.
#pragma once

#include "filetree/trees/tree.h"

namespace muster::trees {

// Returns the content of a file's blob, by index. Write calls it in the order of the entries, and skips blobs
// that are named NameOfZeros().
using Fetch = std::function<Result<std::string>(const pb::FileEntry&, int)>;

enum class Purpose {
  // Delivers files to a user. Modes are exact, and only a file or link of the same name is replaced.
  kDeliver,
  // Restores the files of a job that continues. Modes are exact, REMOVED entries are carried out, and
  // whatever is in the way is deleted.
  kRestore,
  // A copy that its owner may write to, whatever the modes of the original.
  kWorkingCopy,
};

// Writes `entries` below `dir`, which is created if missing, and follows no link below `dir`. Each file
// appears atomically, with holes where it has only zeros. If one entry cannot be written, the others still
// are and the first error is returned. A failed fetch stops the writing at once.
Status Write(const Entries& entries, const std::string& dir, Purpose purpose, const Fetch& fetch,
             const Meter& meter);

}  // namespace muster::trees
