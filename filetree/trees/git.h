// Asks git which files a repository tracks and where its ignore files are. python/muster/_git.py asks the
// same questions.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace muster::trees {

// All paths are absolute. A default Repository stands for a directory that is in none.
struct Repository {
  // The paths of the user's global ignore file and of the repository's info/exclude, which takes precedence.
  // Either path may be empty or name a missing file.
  std::string global_excludes;
  std::string info_exclude;
  bool ignore_case = false;
  // The tracked files: sorted, and in lower case if `ignore_case`. A submodule is one path.
  std::vector<std::string> tracked;
  // Why git did not answer. The ignore files are then the default ones, and nothing is tracked.
  std::optional<Error> failure;

  [[nodiscard]] bool Tracks(const std::string& path) const;
  [[nodiscard]] bool TracksBelow(const std::string& dir) const;
};

struct Head {
  std::string commit;
  // Empty for a detached HEAD.
  std::string branch;
  // Whether tracked files differ from the commit. Absent if git takes over half a second to tell.
  std::optional<bool> dirty;
};

// Nothing if `dir` is in no repository, if that has no commit, or if git fails.
// Git begins at once, and the result, which may be called once, waits for it.
std::function<std::optional<Head>()> AskForHead(const std::string& dir);

// Whether `dir` is the top of a working tree. This starts no process.
bool IsRepositoryTop(const std::string& dir);
// Describes the repository whose working tree starts at `top`; blocks while git runs four times. Only the
// tracked files below `dir`, which is `top` or lies below it, are listed. Neither path may contain a link.
Repository ReadRepository(const std::string& top, const std::string& dir);

}  // namespace muster::trees
