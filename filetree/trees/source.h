// Reading a directory as a tree. Links are recorded, never followed; sockets, pipes and devices are left out.
#pragma once

#include <optional>
#include <vector>

#include "common/os/files.h"
#include "filetree/trees/tree.h"

namespace muster::trees {

class Source {
 public:
  explicit Source(std::string dir) : dir_(std::move(dir)) {}

  [[nodiscard]] const std::string& dir() const { return dir_; }

  // Everything below the directory. The entries have no blobs yet.
  Result<Entries> List();
  // One file, which may be reached through a link.
  Result<Entries> ListFile(const std::string& name);
  // Gives the files their blobs, and drops those that have gone.
  void Hash(Entries& entries, const Meter& meter);
  // The content of a file's blob, as it is now.
  Result<std::string> Read(const pb::FileEntry& file, int index);

  // The three steps of List, for a caller that chooses what to list.
  // The names in a subdirectory. `prefix` ends in a slash, or is empty for the directory itself; only then is
  // a failure an error.
  Result<std::vector<std::string>> NamesIn(const std::string& prefix);
  // Gives nothing for a path that has gone, cannot be examined, or is of a kind that trees leave out.
  std::optional<pb::FileEntry> Examine(const std::string& path);
  // Fails if the tree would get too deep or have too many entries.
  Status Add(const pb::FileEntry& entry, Entries& entries) const;

  // What List and Hash had to leave out, and why.
  [[nodiscard]] const std::vector<Error>& unreadable() const { return unreadable_; }

 private:
  Status ListBelow(const std::string& prefix, Entries& entries);
  Result<int> OpenFile(const std::string& path);
  Status HashFile(pb::FileEntry& file, const std::function<void(uint64_t)>& advance);

  std::string dir_;
  std::vector<Error> unreadable_;
  // Some stay open, so that a checkpoint can be sent whole while the next one is renamed over it.
  std::map<std::string, Fd> open_;
  std::pair<std::string, Fd> last_;
};

}  // namespace muster::trees
