// One data set in the user's cache. The entry has the folder `files`, the folder `lists` with the trees that
// describe them, and a mark with the trees' names, which is written each time that the files are found whole.
#pragma once

#include "nodeagent/stage/stage_context.h"

namespace muster::stage {

class CachedSet {
 public:
  using ReadTree = std::function<Result<trees::Entries>(const std::string& tree)>;
  // Writes the entries `lacking`, which are some of the tree `whole`, below files().
  using Fetch = std::function<Status(const trees::Entries& lacking, const trees::Entries& whole)>;

  // `entry` is the path of a cache entry, which the caller holds and has locked.
  explicit CachedSet(std::string entry) : entry_(std::move(entry)) {}

  [[nodiscard]] std::string files() const { return entry_ + "/files"; }
  // Empty unless the set has been whole.
  [[nodiscard]] std::vector<std::string> Trees() const;
  // All of their entries.
  [[nodiscard]] Result<trees::Entries> Entries() const;
  // Notes a tree, so that Complete need not ask for it.
  Status Remember(const std::string& tree, const trees::Entries& entries) const;

  // Makes files() equal to the trees. A file that may have changed since the last time is read again, and one
  // that has changed is fetched again. So a fetch that was cut short goes on where it was.
  Status Complete(const std::vector<std::string>& trees, const ReadTree& read, const Fetch& fetch) const;

 private:
  [[nodiscard]] Result<trees::Entries> Recall(const std::string& tree, const ReadTree& read) const;
  Status RemoveAllBut(const std::vector<size_t>& hashes_of_paths) const;

  std::string entry_;
};

}  // namespace muster::stage
