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

  // Lists everything below the directory. The entries have no blobs until Hash is called.
  Result<Entries> List();
  // Lists the single file `name`, which may be reached through a link.
  Result<Entries> ListFile(const std::string& name);
  // Reads the files and fills in their blob names. Drops the files that have vanished or cannot be read.
  void Hash(Entries& entries, const Meter& meter);
  // Reads the part of `file` that its blob `index` covers. The content may have changed since Hash.
  Result<std::string> Read(const pb::FileEntry& file, int index);

  // NamesIn, Examine and Add are the steps of List, for a caller that chooses what to list.
  //
  // Returns the names in the subdirectory `prefix`, which ends in a slash or is empty for the directory
  // itself. Only a failure to list the directory itself is an error; others go to unreadable().
  Result<std::vector<std::string>> NamesIn(const std::string& prefix);
  // Returns the entry for `path`, or nullopt if the path has vanished, cannot be examined, or is of a kind
  // that trees leave out.
  std::optional<pb::FileEntry> Examine(const std::string& path);
  // Adds `entry` to `entries`. Fails if the tree would get too deep or have too many entries.
  Status Add(const pb::FileEntry& entry, Entries& entries) const;

  // What List and Hash had to leave out, and why.
  [[nodiscard]] const std::vector<Error>& unreadable() const { return unreadable_; }

 private:
  Status ListBelow(const std::string& prefix, Entries& entries);
  Result<int> OpenFile(const std::string& path);
  Status HashFile(pb::FileEntry& file, const std::function<void(uint64_t)>& advance);

  std::string dir_;
  std::vector<Error> unreadable_;
  // The first files that are read stay open, so that a checkpoint can be sent whole while the next one is
  // renamed over it.
  std::map<std::string, Fd> open_;
  // The file that was opened last, once `open_` is full.
  std::pair<std::string, Fd> last_;
};

}  // namespace muster::trees
