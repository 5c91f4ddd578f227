// The paths that a user chooses of a job's files, as with `muster pull --path`.
#pragma once

#include <string>
#include <vector>

namespace muster::saves {

class PathChoice {
 public:
  // With no path, all are chosen.
  PathChoice() = default;
  // They may have a shell's wildcards, and may be absolute if they lie within `job_dir`.
  PathChoice(const std::vector<std::string>& paths, const std::string& job_dir);

  // What lies below a chosen directory is chosen too.
  [[nodiscard]] bool Has(const std::string& path) const;
  [[nodiscard]] const std::vector<std::string>& patterns() const { return patterns_; }

 private:
  std::vector<std::string> patterns_;
};

}  // namespace muster::saves
