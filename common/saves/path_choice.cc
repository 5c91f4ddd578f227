#include "common/saves/path_choice.h"

#include <fnmatch.h>

#include <algorithm>

#include "common/files.h"

namespace muster::saves {

PathChoice::PathChoice(const std::vector<std::string>& paths, const std::string& job_dir) {
  for (const std::string& path : paths) {
    const std::string whole =
        Normalize(Resolve("/", IsWithin(path, job_dir) ? path.substr(job_dir.size()) : path));
    patterns_.push_back(whole == "/" ? "*" : whole.substr(1));
  }
}

bool PathChoice::Has(const std::string& path) const {
  return patterns_.empty() || std::ranges::any_of(patterns_, [&](const std::string& pattern) {
           return IsWithin(path, pattern) ||
                  fnmatch(pattern.c_str(), path.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
         });
}

}  // namespace muster::saves
