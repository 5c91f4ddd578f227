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
    // If set, it names the files that are left out, as they may be half written.
    std::function<std::set<std::string>()> torn = {};
    // The replica has ended, so what is over the quota can stay on the node, and be found there.
    bool is_final = false;
  };

  Results(Workshop& shop, bool is_checkpoint);

  [[nodiscard]] const std::string& dir() const { return dir_; }
  // Fetches what earlier attempts published.
  Status Restore();
  // For a stager that takes over: the same, without the fetching.
  Status Recall();
  // Returns false if the directory has something of worth that the scheduler lacks.
  Result<bool> Publish(const Scope& scope);

 private:
  // The files that neither are published nor are about to be.
  struct Rest {
    std::vector<std::string> paths;
    // They have more bytes than the others, so they are more than a draft or a log.
    bool is_most = false;
  };

  [[nodiscard]] Result<trees::Entries> ReadInitial() const;
  [[nodiscard]] bool IsPublished(const pb::FileEntry& entry) const;
  [[nodiscard]] trees::Entries Changes(const trees::Entries& present, const Scope& scope) const;
  [[nodiscard]] Rest RestOf(const trees::Entries& present, const trees::Entries& changes) const;
  void AddRemovals(const trees::Entries& present, trees::Entries& changes) const;
  Result<bool> TryPublish(const Scope& scope);
  // Returns false if some files stay on the node.
  Result<bool> Send(trees::Source& source, trees::Entries changes, bool is_final);
  // False if no file is left to keep.
  bool KeepLargest(trees::Entries& changes) const;

  Workshop& shop_;
  bool is_checkpoint_;
  std::string what_;
  std::string dir_;
  trees::Entries published_;
  // Those that this replica has published a file in.
  std::set<std::string> own_dirs_;
};

}  // namespace muster::stage
