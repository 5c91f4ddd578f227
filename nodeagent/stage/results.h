// A replica's own checkpoint or output directory, and what the scheduler has of it. Only changes are
// published, so that one replica's old copy of a file does not replace another's new one.
#pragma once

#include <set>

#include "nodeagent/stage/workshop.h"

namespace muster::stage {

class Results {
 public:
  struct Scope {
    // Only these paths and what is below them. "" stands for all.
    std::set<std::string> paths = {""};
    // The replica has ended, so what is over the quota can stay on the node, and be found there.
    bool is_final = false;
  };

  Results(Workshop& shop, bool is_checkpoint);

  [[nodiscard]] const std::string& dir() const { return dir_; }
  // Fetches what earlier attempts published.
  Status Restore();
  // For a stager that takes over: the same, without the fetching.
  Status Recall();
  // Returns whether the scheduler now has all that is in scope.
  Result<bool> Publish(const Scope& scope);

 private:
  [[nodiscard]] const std::string& InitialTree() const;
  [[nodiscard]] trees::Entries Changes(const trees::Entries& present, const Scope& scope,
                                       bool with_removals) const;
  Result<bool> TryPublish(const Scope& scope);
  // False if no file is left to keep.
  bool KeepLargest(trees::Entries& changes) const;

  Workshop& shop_;
  bool is_checkpoint_;
  std::string dir_;
  trees::Entries published_;
};

}  // namespace muster::stage
