// Reads the files that Podman or an installer is downloading, while they grow. Where those programs put them
// is no promise of theirs, so nothing but speed may depend on what is found here.
#pragma once

#include <list>
#include <set>

#include "common/base/units.h"
#include "common/os/files.h"
#include "filetree/trees/unpacker.h"

namespace muster::stage {

class Downloads {
 public:
  struct Place {
    std::string dir;
    // Below `dir`, as for glob(3). A directory stands for all its files.
    std::string pattern;
    trees::Packing packing;
  };
  struct Batch {
    // The contents of blobs that the unpacked files will have.
    std::vector<std::string> blobs;
    bool has_more = false;
  };

  explicit Downloads(std::vector<Place> places) : places_(std::move(places)) {}

  // Returns a part of what is new since the last call.
  Batch Read();

 private:
  struct File {
    Fd fd;
    trees::Unpacker unpacker;
    uint64_t offset = 0;
    Millis grew_at;
  };

  void FindFiles();
  void Add(const std::string& path, trees::Packing packing);

  std::vector<Place> places_;
  std::set<std::string> seen_;
  // They stay open, so that they can be read to their ends after they have been moved or removed.
  std::list<File> files_;
  Millis next_search_{};
};

}  // namespace muster::stage
