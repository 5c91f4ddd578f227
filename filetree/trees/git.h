// What only git knows about a repository. python/muster/_git.py asks the same questions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::trees {

// All paths are absolute. A default Repository stands for a directory that is in none.
struct Repository {
  // The user's own ignore file and the repository's, which wins. Either may be empty or missing.
  std::string global_excludes;
  std::string info_exclude;
  bool ignore_case = false;
  // Sorted, and in lower case with `ignore_case`. A submodule is one path.
  std::vector<std::string> tracked;
  // Why git did not answer. The ignore files are then the default ones, and nothing is tracked.
  std::optional<Error> failure;

  [[nodiscard]] bool Tracks(const std::string& path) const;
  [[nodiscard]] bool TracksBelow(const std::string& dir) const;
};

// Whether `dir` is the top of a working tree. This starts no process.
bool IsRepositoryTop(const std::string& dir);
// Runs git four times. Only the tracked files below `dir`, which is `top` or lies below it, are listed.
// Neither path may have a link in it.
Repository ReadRepository(const std::string& top, const std::string& dir);

}  // namespace muster::trees
