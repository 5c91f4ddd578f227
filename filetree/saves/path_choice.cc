#include "filetree/saves/path_choice.h"

#include <fnmatch.h>

#include <algorithm>

#include "common/os/files.h"

namespace muster::saves {

namespace {

// The first `**/` stands for any number of directories.
bool Matches(const std::string& pattern, const std::string& path) {
  const auto matches = [&](const std::string& each) {
    return fnmatch(each.c_str(), path.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
  };
  const size_t at = pattern.find("**/");
  if (at == std::string::npos) return matches(pattern);
  std::string expanded = pattern.substr(0, at) + pattern.substr(at + 3);
  for (auto depth = std::ranges::count(path, '/'); depth >= 0; --depth, expanded.insert(at, "*/")) {
    if (matches(expanded)) return true;
  }
  return false;
}

}  // namespace

PathChoice::PathChoice(const std::vector<std::string>& paths, const std::string& job_dir) {
  for (const std::string& path : paths) {
    const std::string whole =
        Normalize(Resolve("/", IsWithin(path, job_dir) ? path.substr(job_dir.size()) : path));
    patterns_.push_back(whole == "/" ? "*" : whole.substr(1));
  }
}

bool PathChoice::Has(const std::string& path) const {
  return patterns_.empty() || std::ranges::any_of(patterns_, [&](const std::string& pattern) {
           return IsWithin(path, pattern) || Matches(pattern, path);
         });
}

}  // namespace muster::saves
