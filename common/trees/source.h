// Reading a directory as a tree. Links are recorded, never followed; sockets, pipes and devices are left out.
#pragma once

#include <vector>

#include "common/files.h"
#include "common/trees/tree.h"

namespace muster::trees {

class Source {
 public:
  enum class Filter {
    kAll,
    // Without what ignore files name, .git, .muster and virtual environments, which cannot be moved.
    kProject,
  };

  explicit Source(std::string dir) : dir_(std::move(dir)) {}

  // The entries have no blobs yet.
  Result<Entries> List(Filter filter);
  // One file, which may be reached through a link.
  Result<Entries> ListFile(const std::string& name);
  // Gives the files their blobs, and drops those that have gone.
  void Hash(Entries& entries, const Meter& meter);
  // The content of a file's blob, as it is now.
  Result<std::string> Read(const pb::FileEntry& file, int index);

  // What List and Hash had to leave out, and why.
  [[nodiscard]] const std::vector<Error>& unreadable() const { return unreadable_; }

 private:
  struct Walk;

  Status ListBelow(const std::string& prefix, Walk& walk);
  Result<int> OpenFile(const std::string& path);
  Status HashFile(pb::FileEntry& file, const std::function<void(uint64_t)>& advance);

  std::string dir_;
  std::vector<Error> unreadable_;
  // Some stay open, so that a checkpoint can be sent whole while the next one is renamed over it.
  std::map<std::string, Fd> open_;
  std::pair<std::string, Fd> last_;
};

}  // namespace muster::trees
