// Selects some of a job's files by path, as `muster pull --path` does.
#pragma once

#include <string>
#include <vector>

namespace muster::saves {

class PathChoice {
 public:
  // Selects every path.
  PathChoice() = default;
  // `paths` may contain shell wildcards, and may be absolute if they lie within `job_dir`.
  PathChoice(const std::vector<std::string>& paths, const std::string& job_dir);

  // Whether `path`, or a directory above it, is selected.
  [[nodiscard]] bool Has(const std::string& path) const;
  [[nodiscard]] const std::vector<std::string>& patterns() const { return patterns_; }

 private:
  std::vector<std::string> patterns_;
};

}  // namespace muster::saves
