// Parses ignore files and matches paths against them, as git does. python/muster/_ignore.py has the same
// rules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "filetree/trees/pattern.h"

namespace muster::trees {

// All paths are absolute.
class IgnoreRules {
 public:
  struct Rule {
    // The ignore file's directory, with a trailing slash.
    std::string dir;
    PathPattern pattern;
    bool negated = false;
    bool only_directories = false;
  };

  IgnoreRules() = default;
  explicit IgnoreRules(bool ignore_case) : ignore_case_(ignore_case) {}

  // Adds the rules of an ignore file in `dir`. Later rules win over earlier ones.
  void Add(const std::string& dir, std::string_view text);

  // The last rule that matches `path`, or null. The pointer is valid until the rules change.
  [[nodiscard]] const Rule* Find(std::string_view path, bool is_directory) const;
  // Whether the last matching rule ignores `path`. The path's parents are not checked, so the caller must not
  // enter an ignored directory.
  [[nodiscard]] bool Ignores(std::string_view path, bool is_directory) const;
  // Whether a "!" rule spells out a path below `dir`.
  [[nodiscard]] bool KeepsSomethingBelow(std::string_view dir) const;

  [[nodiscard]] size_t size() const { return rules_.size(); }
  // Forgets all but the first `size` rules.
  void Truncate(size_t size) { rules_.resize(size); }

 private:
  std::vector<Rule> rules_;
  bool ignore_case_ = false;
};

}  // namespace muster::trees
