// The patterns of .gitignore files, as git reads them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::trees {

class IgnoreRules {
 public:
  // Those of a file in `dir`, an absolute path. Later rules win over earlier ones.
  void Add(const std::string& dir, std::string_view text);
  // Reads .gitignore and then .musterignore, where `dir` has them.
  void AddFilesOf(const std::string& dir);
  // Those that hold in `dir` from above it, up to the root of its repository.
  void AddFilesAbove(const std::string& dir);

  // It does not look at the path's parents: do not enter one that is ignored.
  [[nodiscard]] bool Ignores(std::string_view path, bool is_directory) const;
  [[nodiscard]] size_t size() const { return rules_.size(); }
  // Forgets all but the first `size`.
  void Truncate(size_t size) { rules_.resize(size); }

 private:
  struct Rule {
    std::string dir;
    std::vector<std::string> parts;
    bool negated = false;
    bool only_directories = false;
  };

  void AddFile(const std::string& dir, const std::string& name);

  std::vector<Rule> rules_;
};

}  // namespace muster::trees
