// Matches paths against one line of an ignore file, as git does: byte by byte, whatever the locale.
#pragma once

#include <bitset>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace muster::trees {

// Matching takes at most the pattern's length times the path's length in steps.
class PathPattern {
 public:
  // `text` must have no leading "!" and no trailing "/". A text without a slash matches at any depth. Returns
  // nullopt for a malformed text, which in git matches nothing.
  static std::optional<PathPattern> Parse(std::string_view text, bool ignore_case);

  // `names` are the parts of a path below the ignore file's directory.
  [[nodiscard]] bool Matches(std::span<const std::string_view> names) const;
  // Whether the pattern names a path below the directory `names`, as a/b/c does for a and for a/b. Always
  // false for a pattern that matches at any depth.
  [[nodiscard]] bool LeadsThrough(std::span<const std::string_view> names) const;
  // Whether the pattern's last part has no wildcard.
  [[nodiscard]] bool EndsInPlainName() const;

 private:
  // Each item is a byte, kStar, or kFirstSet plus an index into `sets_`.
  using Glob = std::vector<int>;
  // Without a glob, the part is "**": any number of directories.
  using Part = std::optional<Glob>;

  static constexpr int kStar = -1;
  static constexpr int kFirstSet = 256;

  // Parses `text` up to the next slash, and removes that much from `text`.
  std::optional<Glob> TakeGlob(std::string_view& text);
  void AddAnyDirectories();
  [[nodiscard]] bool MatchesName(const Glob& glob, std::string_view name) const;

  std::vector<Part> parts_;
  std::vector<std::bitset<256>> sets_;
  bool ignore_case_ = false;
};

}  // namespace muster::trees
